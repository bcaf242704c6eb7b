"""What the engine takes in: things that sensors said, each with the time at which it arrived."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, TypeAlias

if TYPE_CHECKING:  # a site without cameras never loads Pillow
    from PIL.Image import Image

Kind: TypeAlias = Literal["rgb", "ir", "gas", "smoke", "flame", "heat", "contact"]
CAMERA_KINDS: tuple[Kind, ...] = ("rgb", "ir")
SCALAR_KINDS: tuple[Kind, ...] = ("gas", "smoke", "flame", "heat")
KINDS = CAMERA_KINDS + SCALAR_KINDS  # those that have a model. A contact has decided already

PictureFault: TypeAlias = Literal["frozen", "covered", "corrupt", "moved", "blurred"]
Sight: TypeAlias = Literal["flame", "smoke"]
Box: TypeAlias = tuple[float, float, float, float]  # left, top, right and bottom, as shares of the picture
Size: TypeAlias = tuple[int, int]  # width and height
FlagName: TypeAlias = Literal["offline", "warming", "test", "trouble", "low_battery"]


@dataclass(frozen=True, slots=True)
class Cached:
    """A retained or re-sent value of unknown age. It gives state, but never a second incident or a shutdown."""

    value: float


@dataclass(frozen=True, slots=True)
class Missed(Cached):
    """Sent while the agent was away, and kept by the broker. It is too old for a shutdown, but it is no repeat."""


@dataclass(frozen=True, slots=True)
class Invalid:
    """A payload that should have held a reading and did not."""

    reason: str


@dataclass(frozen=True, slots=True)
class Supply:
    """The sensor's supply voltage."""

    volts: float


@dataclass(frozen=True, slots=True)
class Flag:
    """What a device says of itself. Within one message, flags come before the value that they qualify."""

    name: FlagName
    raised: bool


@dataclass(frozen=True, slots=True)
class Alive:
    """A message without a new value: the device is there, and its state is unchanged."""


@dataclass(frozen=True, slots=True)
class FrameScore:
    """A camera frame after its model. Frames are scored outside the engine, since that takes milliseconds."""

    p_fire: float
    peak: float | None = None  # hottest unmasked pixel in °C, for a radiometric frame
    fault: PictureFault | None = None
    skipped: bool = False  # the scene was unchanged, so the last score stands
    cached: bool = False
    sees: Sight = "flame"  # what `p_fire` is the probability of
    box: Box | None = None  # where
    alarm_at: float | None = None  # the level for `peak`, if it lies in a region with a level of its own
    region: str | None = None


class StreamFrame(ABC):
    """A frame of a video, which needs no JPEG to be scored. `bytes(frame)` makes one. All but `len` may be slow."""

    is_key = False  # a live stream coded it anew, without regard to the frames before it

    @abstractmethod
    def shape(self) -> tuple[int, int]:
        """Its height and width as sent. Raises InputError."""

    @abstractmethod
    def image(self, size: Size | None = None) -> "Image":
        """In RGB, at `size` or else as large as is of use. Raises InputError."""

    @abstractmethod
    def kept(self) -> "Payload":
        """The same picture in few bytes, to hold for people and for recordings."""

    @abstractmethod
    def __bytes__(self) -> bytes: ...

    @abstractmethod
    def __len__(self) -> int: ...


Payload: TypeAlias = bytes | StreamFrame  # a camera frame before its model

# A bare float is a live, finite value after conversion and polarity. A binary detector gives 1.0 in alarm, else 0.0.
Value: TypeAlias = float | Cached | Invalid | Supply | Flag | Alive | FrameScore

# (seconds on a clock that never steps, sensor id, value). A plain tuple, because there is one per message.
Reading: TypeAlias = tuple[float, str, Value]
