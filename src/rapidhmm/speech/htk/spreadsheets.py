"""Dictionaries that a spreadsheet saved: titles, headings, quoted cells and empty cells.

A tab ends a cell there, but is only white space to the parser of lines, for which an empty cell
would shift those after it. So each row is rewritten as a line that has one meaning.
"""

import re

from rapidhmm.speech.htk.lines import Path, line_error, looks_numeric, shown

Lines = list[tuple[int, str]]  # each after its number

MAX_COLUMNS = 4  # the probability, then MFA's three numbers for the pauses around the word
_MAX_TITLE_LINES = 10
_WORD_HEADING = re.compile(r"(word|headword|entry|token|grapheme|spelling)s?|orthography")
_PHONES_HEADING = re.compile(r"(\w+[ _])?(pron(unciation)?|phone(me)?|transcription)s?|ipa|arpabet")
_QUOTED_CELL = r'"(?:[^"\t]|"")*+"'
_QUOTED_ROW = re.compile(rf"{_QUOTED_CELL}(\t({_QUOTED_CELL}|[-+.\deE]*))*\t{_QUOTED_CELL}")
_OCTAL = re.compile(r"\\[0-3][0-7][0-7]")
# Numbers in cells of their own, and then phones that share a cell.
_SIGN_OF_COLUMNS = re.compile(r"[^\t]+\t[\t\d]*\.\d[\t\d.]*\t[^\t ]+ [^\t]+")


def is_quoted_table(lines: Lines) -> bool:
    """Whether every word and pronunciation is in quotes, and none has HTK's escapes."""
    return all(_QUOTED_ROW.fullmatch(line.strip()) and not _OCTAL.search(line) for _, line in lines)


def unquoted_cells(line: str) -> str:
    cells = line.strip().split("\t")
    return "\t".join(cell[1:-1].replace('""', '"') if cell[:1] == '"' else cell for cell in cells)


def entries_of_table(path: Path, lines: Lines) -> Lines:
    """The lines that hold words. They must come with the tabs at their starts."""
    lines, n_headings = _below_headings(path, lines)
    n_with_tabs = sum("\t" in line.strip() for _, line in lines)
    if 2 * n_with_tabs > len(lines):
        _check_for_title(path, lines)
        has_columns = n_headings > 2 or any(
            _SIGN_OF_COLUMNS.fullmatch(line.strip()) for _, line in lines
        )
        if has_columns:
            _check_alternatives(path, lines)
        rows, lines = lines, []
        for number, line in rows:
            try:
                _check_word(line)
                lines.append((number, _with_numbers_filled(line) if has_columns else line))
            except ValueError as error:
                raise line_error(path, number, error) from None
    return lines


def _below_headings(path: Path, lines: Lines) -> tuple[Lines, int]:
    """Without a row that names the columns, and any titles above it. Also, how many it names."""
    for at, (number, line) in enumerate(lines[:_MAX_TITLE_LINES]):
        cells = line.lower().split("\t" if "\t" in line.strip() else None)
        names = list(filter(None, map(str.strip, cells)))
        if not (
            any(map(_WORD_HEADING.fullmatch, names)) and any(map(_PHONES_HEADING.fullmatch, names))
        ):
            continue
        if not (_WORD_HEADING.fullmatch(names[0]) and _PHONES_HEADING.fullmatch(names[-1])):
            cause = (
                f"the columns are {', '.join(map(shown, names))}, but the word must be the first "
                "and its phones the last."
            )
            raise line_error(path, number, cause)
        # A title fills one cell. Whatever else is above may be words, and is kept.
        above = [pair for pair in lines[:at] if "\t" in pair[1].strip() or "\t" not in line]
        return above + [pair for pair in lines[at + 1 :] if pair[1] != line], len(names)
    return lines, 0


def _check_for_title(path: Path, lines: Lines) -> None:
    """Refuse a first line that has, for phones, a word much longer than the file's phones."""
    number, line = lines[0]
    word, _, after = line.strip().partition("\t" if "\t" in line.strip() else " ")
    rest = after.partition("# ")[0].split()
    longest = max((len(name) for name in rest if name.isalpha() and name != word), default=0)
    # Silence and noise often have long names, and come first.
    if longest < 5 or not word[0].isalpha() or word.lower().startswith(("sil", "sent", "noise")):
        return
    others = [other.rstrip().rpartition("\t")[2].split() for _, other in lines[1:]]
    n_short = sum(max(map(len, phones)) < 5 for phones in others)
    if 2 * n_short > len(others) and not set(rest) <= {p for phones in others for p in phones}:
        cause = (
            f"{shown(line.strip())} looks like a title, and not a word with its phones. Delete it "
            "or, if it is a word, move it further down."
        )
        raise line_error(path, number, cause)


def _check_alternatives(path: Path, lines: Lines) -> None:
    """An empty probability is 1, which is harmless unless it outweighs the word's other rows."""
    empty = {line.strip().partition("\t")[0] for _, line in lines if "\t\t" in line.strip()}
    if not empty:
        return
    rows = [(number, line.strip().split("\t")) for number, line in lines]
    rows = [(number, cells) for number, cells in rows if len(cells) > 2 and cells[0] in empty]
    stated = {cells[0]: number for number, cells in rows if looks_numeric(cells[1])}
    for number, (word, *numbers, _) in rows:
        if word in stated and not any(numbers):
            cause = (
                f"the cell for the probability is empty, but line {stated[word]} gives one for "
                f"another pronunciation of {shown(word)}. Fill it in."
            )
            raise line_error(path, number, cause)


def _check_word(line: str) -> None:
    """A line may be indented, but then a word and a tab follow."""
    if line[0] != "\t":
        return
    first, *rest = line.strip().split("\t")
    if first[0] != "#" and (not rest or ("." in first and looks_numeric(first))):
        raise ValueError("the cell for the word is empty.")


def _with_numbers_filled(line: str) -> str:
    """With a decimal in each cell between the word and the phones, which no phone can be."""
    row, mark, note = line.strip().partition("\t# ")
    cells = [cell.strip() for cell in row.rstrip().split("\t")]
    numbers = cells[1:-1]
    if numbers and not any(numbers) and cells[-1].split()[0] == "1":  # X-SAMPA's phone
        numbers = ["1"]
    if not any(numbers) or row.startswith("# ") or "\t[" in row:
        return line
    if len(numbers) == MAX_COLUMNS - 1 and looks_numeric(cells[-1]):
        raise ValueError("the word has no phones.")
    for column, cell in enumerate(numbers, 2):
        if cell and not (cell.isascii() and looks_numeric(cell)):
            raise ValueError(
                f"column {column} holds {shown(cell)}, but only numbers may lie between the word "
                "and the cell of its phones."
            )
    filled = [f"{cell}.0" if cell.isdigit() else cell for cell in numbers if cell]
    only_lines_up = len(filled) == MAX_COLUMNS or (len(filled) == 1 and len(numbers) < MAX_COLUMNS)
    if not numbers[0] and not only_lines_up:
        raise ValueError("the cell for the probability is empty, but those after it are not.")
    return "\t".join([cells[0], *filled, cells[-1]]) + mark + note
