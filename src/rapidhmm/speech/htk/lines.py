"""What HTK's files have in common: gzip, lines of fields, and the quoting of names."""

import gzip
import math
import os
import re
import zlib
from collections.abc import Iterable
from typing import TypeAlias

from rapidhmm.safe_write import replacing

Path: TypeAlias = str | os.PathLike[str]

MAX_BYTES = 2**30
MAX_NAME_BYTES = 255  # what HTK can read
QUOTED = r""""(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'"""
_NUMBER = re.compile(r"[-+]?(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d++)?", re.ASCII)

# What HTK's label reader takes for a number, such as 50-50.
_NUMBER_TO_HTK = re.compile(r"[-+\d][-+.eE\d]*\d", re.ASCII)

# Only ASCII's white space parts fields. A quote that nothing closes is part of the name, as in 'EM.
_FIELD = re.compile(rf"(?:{QUOTED})(?!\S)|(?:\\.|\S)++", re.ASCII)
_BARE_FIELD = re.compile(r"\S+", re.ASCII)
_WHOLLY_QUOTED = re.compile(QUOTED)
_ESCAPE = re.compile(r"((?:\\[0-3][0-7][0-7])+)|\\(.)")
_NEEDS_ESCAPE = re.compile(r"""^'|["\\\s\x00-\x1f\x7f\ufeff]""")
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1f\ufeff]")


def shown(text: str) -> str:
    """For a message: a damaged file can hold a field of any length."""
    return repr(text if len(text) <= 40 else text[:40] + "...")


def line_error(path: Path, line: int, cause: object) -> ValueError:
    return ValueError(f"{os.fspath(path)}, line {line}: {cause}")


def read_bytes(path: Path) -> bytes:
    """The content, unpacked if the name ends in .gz."""
    name = os.fspath(path)
    too_large = ValueError(f"{name}: it is larger than the limit of 1 GiB.")
    if os.path.getsize(name) > MAX_BYTES:
        raise too_large
    pieces, size = [], 0
    try:
        with gzip.open(name) if name.lower().endswith(".gz") else open(name, "rb") as file:
            while piece := file.read(2**18):
                pieces.append(piece)
                size += len(piece)
                if size > MAX_BYTES:
                    raise too_large
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{name}: it cannot be unpacked as gzip: {error}.") from None
    return b"".join(pieces)


def write_bytes(path: Path, content: bytes) -> None:
    name = os.fspath(path)
    with replacing(name) as file:
        file.write(gzip.compress(content, 6, mtime=0) if name.lower().endswith(".gz") else content)


def read_text(path: Path, encoding: str) -> str:
    """The text, with every kind of line end made a line feed."""
    return as_text(path, read_bytes(path), encoding)


def as_text(path: Path, content: bytes, encoding: str) -> str:
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        cause = f"it is not {encoding} text. Pass its encoding, or save it as UTF-8."
        raise line_error(path, content.count(b"\n", 0, error.start) + 1, cause) from None
    text = text.removeprefix("\ufeff").removesuffix("\x1a")
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if control := _CONTROL.search(text):
        cause = f"{control[0]!r} is no character of a text file. Is it binary, or not {encoding}?"
        raise line_error(path, text.count("\n", 0, control.start()) + 1, cause)
    return text


def read_unstripped_lines(path: Path, encoding: str) -> list[tuple[int, str]]:
    """Each line that is not blank, after its number."""
    lines = enumerate(read_text(path, encoding).split("\n"), 1)
    return [pair for pair in lines if pair[1].strip()]


def read_lines(path: Path, encoding: str) -> list[tuple[int, str]]:
    """`read_unstripped_lines`, without white space at their ends."""
    return [(number, line.strip()) for number, line in read_unstripped_lines(path, encoding)]


def bare_fields(line: str) -> list[str]:
    """A line's fields, if quotes and backslashes are characters like any other."""
    return line.split() if line.isascii() else _BARE_FIELD.findall(line)


def has_quoting(line: str) -> bool:
    return '"' in line or "'" in line or "\\" in line


def htk_fields(line: str) -> list[str]:
    """A line's fields as HTK parts them, with their quotes and escapes still on."""
    return _FIELD.findall(line) if has_quoting(line) else bare_fields(line)


def write_lines(path: Path, lines: Iterable[str]) -> None:
    write_bytes(path, "".join(f"{line}\n" for line in lines).encode())


def looks_numeric(field: str) -> bool:
    """Numbers with commas count, so that they are refused and not taken for names."""
    return bool(_NUMBER.fullmatch(field.replace(",", "")))


def as_number(field: str, what: str) -> float:
    if not _NUMBER.fullmatch(field) or not math.isfinite(value := float(field)):
        raise ValueError(f"{what} is {shown(field)}, but must be a finite number.")
    return value


def unquoted(field: str, encoding: str) -> str:
    """The name that a field stands for. HTK writes bytes beyond ASCII as octal escapes."""
    if field[0] in "\"'" and _WHOLLY_QUOTED.fullmatch(field):
        field = field[1:-1]
    if not field:
        raise ValueError("a name is empty.")
    if "\\" not in field:
        return field

    def meaning(escape: re.Match[str]) -> str:
        return escape[2] or bytes(int(code, 8) for code in escape[1].split("\\")[1:]).decode(
            encoding
        )

    try:
        return _ESCAPE.sub(meaning, field)
    except UnicodeDecodeError:
        raise ValueError(
            f"the escapes in {shown(field)} are not {encoding}. Pass the file's encoding."
        ) from None


def escaped(name: str) -> str:
    """A name as one field, with no quotes round it."""
    if not isinstance(name, str) or not name:
        raise ValueError(f"a name must be a string that is not empty, not {name!r}.")
    if "\0" in name or len(name.encode()) > MAX_NAME_BYTES:
        raise ValueError(
            f"the name {shown(name)} has a null character or over {MAX_NAME_BYTES} bytes, so HTK "
            "could not read it."
        )
    return _NEEDS_ESCAPE.sub(_escape, name)


def _escape(found: re.Match[str]) -> str:
    return "\\" + found[0] if found[0] in "\"'\\" else octal(found[0])


def octal(character: str) -> str:
    return "".join(f"\\{byte:03o}" for byte in character.encode())


def quoted(name: str) -> str:
    return f'"{escaped(name)}"'


def as_field(name: str) -> str:
    """A name, marked as one if it would otherwise be read as a number or as punctuation."""
    text = escaped(name)
    is_punctuation = text[0] in ".;#" or text == "///"
    is_number = looks_numeric(text) or _NUMBER_TO_HTK.fullmatch(text)
    return f'"{text}"' if is_punctuation or is_number else text
