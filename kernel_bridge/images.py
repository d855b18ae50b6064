"""Images that any model request accepts. The guest makes them so, and the host checks that it did."""

import base64
import io

from reprise.events.values import Image

MAX_SIDE_PX = 1568
MAX_BYTES = 750_000  # 1 MB as base64


def shrink(data: bytes) -> Image:
    """Any picture that Pillow reads, as a PNG, or as a JPEG if that is too large."""
    from PIL import Image as Pillow
    from PIL import ImageOps

    picture: Pillow.Image = Pillow.open(io.BytesIO(data))
    if picture.mode.startswith("I;16"):  # a plain conversion would clip nearly everything to white
        picture = picture.convert("I").point(lambda level: level / 256).convert("L")
    picture.thumbnail((MAX_SIDE_PX, MAX_SIDE_PX))
    picture = ImageOps.exif_transpose(picture).convert("RGBA")
    flat = Pillow.new("RGB", picture.size, "white")
    flat.paste(picture, mask=picture)
    for kind, quality in ("png", 0), ("jpeg", 85), ("jpeg", 50), ("jpeg", 10):
        flat.save(file := io.BytesIO(), kind, quality=quality)
        if file.tell() <= MAX_BYTES:
            return Image(f"image/{kind}", base64.b64encode(file.getvalue()).decode())
    raise ValueError("it is too large, even at the lowest quality")


def checked(image: Image) -> Image | None:
    """The image with its real media type, or None unless it is a whole PNG or JPEG within the limits."""
    from PIL import Image as Pillow

    try:
        data = base64.b64decode(image.data, validate=True)
        picture = Pillow.open(io.BytesIO(data), formats=("PNG", "JPEG"))
        if len(data) > MAX_BYTES or max(picture.size) > MAX_SIDE_PX:
            return None
        picture.load()
    except Exception:  # Pillow reports damage with many types of error
        return None
    return Image("image/png" if picture.format == "PNG" else "image/jpeg", base64.b64encode(data).decode())
