"""Images that any model request accepts. The guest makes them so, and the host checks that it did."""

import base64
import io

from reprise.events.values import Image

MAX_SIDE_PX = 1568
MAX_BYTES = 750_000  # 1 MB as base64
_ENCODINGS = (("png", 0), ("jpeg", 85), ("jpeg", 50), ("jpeg", 10))  # a format and a quality, best first


def shrink(data: bytes) -> Image:
    """Return any picture that Pillow reads as a PNG, or as a JPEG if that is too large."""
    from PIL import Image as Pillow
    from PIL import ImageOps

    picture: Pillow.Image = Pillow.open(io.BytesIO(data))
    if picture.mode.startswith("I;16"):  # a plain conversion would clip nearly everything to white
        scaled = picture.convert("I").point(lambda level: level / 256)
        picture = scaled.convert("L")
    picture.thumbnail((MAX_SIDE_PX, MAX_SIDE_PX))
    picture = ImageOps.exif_transpose(picture).convert("RGBA")
    flat = Pillow.new("RGB", picture.size, "white")
    flat.paste(picture, mask=picture)
    for kind, quality in _ENCODINGS:
        file = io.BytesIO()
        flat.save(file, kind, quality=quality)
        if file.tell() <= MAX_BYTES:
            return _encode(kind, file.getvalue())
    raise ValueError("it is too large, even at the lowest quality")


def checked(image: Image) -> Image | None:
    """Return the image with its real media type, or None unless it is a whole PNG or JPEG within the limits."""
    from PIL import Image as Pillow

    try:
        data = base64.b64decode(image.data, validate=True)
        picture = Pillow.open(io.BytesIO(data), formats=("PNG", "JPEG"))
        if len(data) > MAX_BYTES or max(picture.size) > MAX_SIDE_PX:
            return None
        picture.load()
    except Exception:  # Pillow reports damage with many types of error
        return None
    if picture.format == "PNG":
        return _encode("png", data)
    return _encode("jpeg", data)


def _encode(kind: str, data: bytes) -> Image:
    return Image(f"image/{kind}", base64.b64encode(data).decode())
