"""The first schema."""

from alembic import op
from sqlalchemy import JSON, BigInteger, Boolean, Column, Double, Integer, LargeBinary, Text, UniqueConstraint

revision = "1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "holders",
        Column("name", Text, primary_key=True),
        Column("role", Text, primary_key=True),
        Column("token_hash", Text, unique=True),
        Column("canary", Boolean, nullable=False),
        Column("created", Double, nullable=False),
    )
    op.create_table(
        "updates",
        Column("serial", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
        Column("site", Text, nullable=False),
        Column("id", Text, nullable=False),
        Column("shelf", Text, nullable=False),
        Column("received", Double, nullable=False),
        Column("body", LargeBinary, nullable=False),
        UniqueConstraint("site", "id"),
    )
    op.create_index("updates_by_shelf", "updates", ["shelf", "serial"])
    op.create_table(
        "agents",
        Column("site", Text, primary_key=True),
        Column("agent", Text, primary_key=True),
        Column("seen", Double, nullable=False),
        Column("version", Integer, nullable=False),
        Column("status", JSON, nullable=False),
    )
    op.create_table(
        "releases",
        Column("version", Integer, primary_key=True, autoincrement=False),
        Column("created", Double, nullable=False),
        Column("state", Text, nullable=False),
        Column("reason", Text, nullable=False),
        Column("canaries", JSON, nullable=False),
        Column("proven_since", Double),
        Column("models", JSON, nullable=False),
        Column("report", JSON, nullable=False),
        Column("bundle", LargeBinary, nullable=False),
    )
    op.create_table(
        "refusals",
        Column("version", Integer, primary_key=True),
        Column("site", Text, primary_key=True),
        Column("reason", Text, nullable=False),
    )
    op.create_table(
        "settings",
        Column("name", Text, primary_key=True),
        Column("value", Text, nullable=False),
        Column("time", Double, nullable=False),
    )
