"""The site file. Pydantic is used here, at the boundary, and not per reading."""
