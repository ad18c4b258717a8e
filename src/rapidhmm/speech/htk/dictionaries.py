"""Dictionary files: HTK's, and the plain ones of CMUdict, Kaldi and other aligners.

One parser reads both. Most lines mean the same in either format; `_Reader.is_htk` is asked only
about one that does not, and answers from the signs that the rest of the file gives.
"""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Literal

from rapidhmm.checks import check_choice
from rapidhmm.speech.blame import blaming
from rapidhmm.speech.dictionary import (
    VARIANT,
    Dictionary,
    Pronunciation,
    check_dictionary,
    pronunciations,
)
from rapidhmm.speech.htk.lines import (
    Path,
    as_field,
    as_number,
    bare_fields,
    escaped,
    has_quoting,
    htk_fields,
    line_error,
    looks_numeric,
    octal,
    read_unstripped_lines,
    shown,
    unquoted,
    write_lines,
)
from rapidhmm.speech.htk.spreadsheets import (
    MAX_COLUMNS,
    entries_of_table,
    is_quoted_table,
    unquoted_cells,
)

_NUMBER_STARTS = frozenset("+-.0123456789")
_FRACTION = re.compile(r"\d+\.\d+")
_UNICODE_SPACE = re.compile(r"[^\S\x00-\x7f]")
# What would be read as an output, or as a probability by HTK, which uses C's strtod.
_NO_FIRST_PHONE = re.compile(r"\[|\s*[-+]?(\.?\d|inf|nan)", re.ASCII | re.IGNORECASE)

# An output, an octal escape, or an escape where X-SAMPA has none.
_SIGN_OF_HTK = re.compile(r"""^\S+\s+["']?\[|\\[0-3][0-7][0-7]|(^|\s)\\\S|\\[("\\]""")
# A phone that ends in a backslash.
_SIGN_OF_X_SAMPA = re.compile(r"\s\S*[^\\\s]\\(\s|$)")
# A quote that nothing closes, a first phone that is a digit, a variant, or two numbers. These count
# for less, since HTK's users type 'EM without its escape too.
_SIGN_OF_PLAIN = re.compile(
    r"""(^|\s)(["'])(?!.*\2(\s|$))|^\S+\s+[02-9](\s|$)|^\S+\(\d+\)\s|^\S+(\s+\d\.\d+){2}"""
)
_NOTE = re.compile(r"(?:^|\s)#\s+(.+)")


def read_dictionary(
    path: Path, *, format: Literal["htk", "plain"] | None = None, encoding: str = "utf-8"
) -> dict[str, list[Pronunciation]]:
    r"""Read a pronouncing dictionary, with a word and its phones on each line.

    It reads HTK's ``WORD [OUTPUT] probability phones``, CMUdict with its notes and its variants
    such as ``READ(2)``, and the dictionaries of Kaldi and of the Montreal Forced Aligner with their
    columns of probabilities. A spreadsheet's row of headings is skipped.

    Parameters
    ----------
    path : str or path
        The file to read.
    format : {"htk", "plain"}, optional
        With ``"htk"``, quotes and backslashes are HTK's, and ``READ(2)`` is a word of its own. With
        ``"plain"``, they are characters like any other, as X-SAMPA needs. By default the file
        itself decides; if it does not, an error asks for this argument.
    encoding : str, default="utf-8"
        The encoding of its text.

    Returns
    -------
    dict
        From each word to its list of `Pronunciation`.

    Raises
    ------
    ValueError
        If a line is damaged or could mean two things. The message gives its number.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from rapidhmm.speech import read_dictionary
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "words.dict")
    ...     _ = path.write_text("read r iy d\nread r eh d\n")
    ...     print([way.phones for way in read_dictionary(path)["read"]])
    [('r', 'iy', 'd'), ('r', 'eh', 'd')]
    """
    if format is not None:
        check_choice("format", format, ("htk", "plain"))
    lines = read_unstripped_lines(path, encoding)
    n_notes = next((n for n, (_, line) in enumerate(lines) if line.split()[0] != "#"), 0)
    lines = [pair for pair in lines[n_notes:] if not pair[1].lstrip().startswith(";;;")]
    if format != "htk" and is_quoted_table(lines):
        cells = ((number, unquoted_cells(line)) for number, line in lines)
        format, lines = "plain", [pair for pair in cells if pair[1].strip()]
    if format != "htk":
        lines = entries_of_table(path, lines)
    lines = [(number, line.strip()) for number, line in lines]
    if not lines:
        raise line_error(path, 1, "the dictionary has no words.")
    for mark in ",;" if format is None and len(lines) > 1 else "":  # as a spreadsheet saves it
        if all(mark in line.split()[0][1:] for _, line in lines):
            raise line_error(path, lines[0][0], f"{mark!r} follows the word, but a space must.")
    reader = _Reader([line for _, line in lines], format, encoding)
    dictionary: dict[str, list[Pronunciation]] = {}
    for number, line in lines:
        try:
            if entry := reader.entry(line):
                dictionary.setdefault(entry[0], []).append(entry[1])
        except ValueError as error:
            raise line_error(path, number, error) from None
    return dictionary


class _Reader:
    def __init__(self, lines: list[str], format: str | None, encoding: str) -> None:
        self.lines, self.format, self.encoding = lines, format, encoding
        self.has_tabs = format != "htk" and all("\t" in line for line in lines)

    def entry(self, line: str) -> tuple[str, Pronunciation] | None:
        """The word and its pronunciation, or None for a line that is only a note."""
        if self.format != "htk":
            if "#" in line and not (line := self.without_note(line)):
                return None
            if not line.isascii() and _UNICODE_SPACE.search(line):
                self.check_spaces(line)
        fields = written = self.bare_fields(line)
        if has_quoting(line):
            quoted = htk_fields(line)
            if (quoted != bare_fields(line) or any(map(self.is_quoted, quoted))) and self.is_htk(
                "its quotes or backslashes may be HTK's, or part of the names"
            ):
                fields, written = [unquoted(field, self.encoding) for field in quoted], quoted

        word, *rest = fields
        output, probability = None, 1.0
        has_brackets = "[" in line and self.format != "plain"
        if has_brackets and rest and rest[0][0] == "[":
            if rest[0][-1] != "]":
                raise ValueError(f"the output {shown(rest[0])} must end with ], and hold no space.")
            output = rest.pop(0)[1:-1]
        elif word[-1] == ")" and self.format != "htk" and VARIANT.search(written[0]):
            word = VARIANT.sub("", word)
        if rest and rest[0][0] in _NUMBER_STARTS:
            n_columns = self.count_columns(written[-len(rest) :])
            if n_columns and not 0 < (probability := as_number(rest[0], "the probability")) <= 1:
                raise ValueError(f"the probability is {probability:g}, but must be in (0, 1].")
            del rest[:n_columns]
        if "." in line and self.format != "htk":
            for field in filter(_FRACTION.fullmatch, written[len(written) - len(rest) :]):
                raise ValueError(f"the number {field} is among the phones. Is a column damaged?")
        if has_brackets and any(map(_is_output, rest)):
            raise ValueError(
                "an output in square brackets must follow the word. If that is a phone, pass "
                "format='plain'."
            )
        if not rest and (output, probability) != ("", 1):
            raise ValueError("the word has no phones.")
        return word, Pronunciation(tuple(rest), output, probability)

    def bare_fields(self, line: str) -> list[str]:
        """Where a tab follows every word, a word may have spaces."""
        if self.has_tabs and " " in (word := line.partition("\t")[0].rstrip()):
            second = word.split()[1]
            if not (looks_numeric(second) or second[0] == "[" or second in self.phones):
                return [word, *bare_fields(line[len(word) :])]
        return bare_fields(line)

    def is_quoted(self, field: str) -> bool:
        has_quotes = len(field) > 1 and field[0] == field[-1] and field[0] in "\"'"
        return has_quotes or "\\" in field[:-1]

    def is_htk(self, doubt: str) -> bool:
        """The format, for a line that depends on it."""
        if not (format := self.format or self.evident_format):
            raise ValueError(f"{doubt}. Say which, with format='htk' or format='plain'.")
        return format == "htk"

    @cached_property
    def entries(self) -> list[str]:
        """The lines, without whatever may be a note."""
        return [_NOTE.sub("", line) if "#" in line else line for line in self.lines]

    @cached_property
    def evident_format(self) -> str | None:
        is_htk = any(map(_SIGN_OF_HTK.search, self.entries))
        if any(map(_SIGN_OF_X_SAMPA.search, self.entries)):
            return None if is_htk else "plain"
        return (
            "htk" if is_htk else "plain" if any(map(_SIGN_OF_PLAIN.search, self.entries)) else None
        )

    @cached_property
    def phones(self) -> set[str]:
        """Those of the whole file, as far as they can be told without knowing its format."""
        if self.has_tabs:
            return {phone for entry in self.entries for phone in entry.partition("\t")[2].split()}
        return {phone for entry in self.entries for phone in bare_fields(entry)[1:]}

    def without_note(self, line: str) -> str:
        """A # between spaces starts a note, unless only phones follow it."""
        found = _NOTE.search(line)
        if not found:
            return line
        before = line[: found.start()]
        n_fields, only_phones = len(before.split()), self.phones.issuperset(found[1].split())
        if n_fields < 2:  # as the word, or as its first phone
            return line if n_fields or only_phones else ""
        is_phone = only_phones and self.is_htk("its # may be a phone, or start a note")
        return line if is_phone else before

    def check_spaces(self, line: str) -> None:
        word, *phones = self.bare_fields(line)
        after_space = _UNICODE_SPACE.split(word)[1:]
        if _UNICODE_SPACE.search(" ".join(phones)) or self.phones.intersection(after_space):
            raise ValueError(
                "a no-break or other special space parts its fields. Type a plain space, or pass "
                "format='htk' if it is part of a name."
            )

    def count_columns(self, fields: list[str]) -> int:
        """How many of the fields after the word are numbers, and not X-SAMPA's 1 to 9."""
        if not looks_numeric(first := fields[0]):
            return 0
        if self.format == "htk":
            return 1
        count = 1
        while count < min(MAX_COLUMNS, len(fields)) and _is_decimal(fields[count]):
            count += 1
        if count < MAX_COLUMNS <= self.min_numbers:  # as in 1 0.2 1 1
            return MAX_COLUMNS
        if len(first) > 1 or count > 1:
            return count
        if self.has_decimals:
            return int(first == "1")
        if self.min_numbers and len(self.lines) > 1:
            return 1
        return int(first == "1" and self.is_htk("its 1 may be a probability, or a phone"))

    @cached_property
    def min_numbers(self) -> int:
        """How many numbers every line has after its word."""
        rows = ([*map(looks_numeric, self.bare_fields(line)[1:]), False] for line in self.lines)
        return min(row.index(False) for row in rows)

    @cached_property
    def has_decimals(self) -> bool:
        return any(map(_is_decimal, self.phones))


def _is_output(field: str) -> bool:
    return field[0] == "[" and field[-1] == "]"


def _is_decimal(field: str) -> bool:
    return len(field) > 1 and looks_numeric(field)


def write_dictionary(path: Path, dictionary: Dictionary) -> None:
    """Write a dictionary in HTK's format, with a line for each pronunciation.

    Parameters
    ----------
    path : str or path
        The file to write or replace.
    dictionary : mapping from word to pronunciations
        As `read_dictionary` gives it, or with strings such as ``"w ah n"``.

    Raises
    ------
    ValueError
        If HTK could not read a name, such as a phone in square brackets.
    """
    check_dictionary(dictionary)
    write_lines(path, _dictionary_lines(dictionary))


def _dictionary_lines(dictionary: Dictionary) -> Iterator[str]:
    for word in dictionary:
        for phones, output, probability in pronunciations(dictionary, word):
            with blaming(f"dictionary[{word!r}]"):
                fields = [VARIANT.sub(r"\\\g<0>", _as_name(word))]
                if output is not None:
                    fields.append(escaped(f"[{output}]"))
                if probability != 1 or (phones and _NO_FIRST_PHONE.match(phones[0])):
                    fields.append(repr(float(probability)))
                fields += map(_as_name, phones)
                if any(map(_is_output, phones)):
                    raise ValueError("a phone in square brackets would be read as the output.")
            yield " ".join(fields)


def _as_name(name: str) -> str:
    """A name that needs marking starts with an escape, which is a sure sign of HTK's format."""
    if as_field(name) == name:
        return name
    is_plain_start = name[0].isascii() and name[0].isprintable() and name[0] not in " 01234567"
    first = f"\\{name[0]}" if is_plain_start else octal(name[0])
    return first + escaped(name).removeprefix(escaped(name[0]))
