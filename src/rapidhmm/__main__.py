"""The ``rapidhmm`` command: forced alignment of a folder of sound files."""

from __future__ import annotations

import argparse
import re
import sys
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from rapidhmm import __version__, load
from rapidhmm.speech import Aligner, Corpus, read_dictionary

_DONE, _SOME_SKIPPED, _FAILED, _INTERRUPTED = 0, 1, 2, 130
_STATUSES = (
    "The exit status is 0 if all went well, 1 if some files were skipped, and 2 if it failed."
)


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "left out")  # what is skipped is listed at the end
            return _align(options) if options.command == "align" else _train(options)
    except (ValueError, OSError, ImportError) as error:
        print(f"rapidhmm: error: {_with_options(error)}", file=sys.stderr)
        return _FAILED
    except KeyboardInterrupt:
        print("rapidhmm: interrupted.", file=sys.stderr)
        return _INTERRUPTED


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("rapidhmm", description="Align speech with its transcripts.")
    parser.add_argument("--version", action="version", version=f"rapidhmm {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    about = {
        "align": "Write a TextGrid of words and phones for each sound file.",
        "train": "Train an aligner on a corpus, and save it for align --model.",
    }
    for name, text in about.items():
        command = commands.add_parser(name, help=text, description=text, epilog=_STATUSES)
        add = command.add_argument
        add(
            "corpus",
            metavar="CORPUS",
            type=Path,
            help="a folder of sound files, each with a .lab, .txt or .TextGrid of the same name. "
            "Each subfolder is a speaker",
        )
        add("dictionary", metavar="DICTIONARY", type=Path, help="a file of words and their phones")
        if name == "align":
            add("output", metavar="OUTPUT", type=Path, help="the folder for the results")
            add(
                "--model",
                metavar="PATH",
                type=Path,
                help="a file from train, or a folder of HTK's macros, hmmdefs and config. Without "
                "it, models are trained on the corpus",
            )
            add("--adapt", action="store_true", help="first adapt the --model to the corpus")
        else:
            add("output", metavar="MODEL", type=Path, help="the file to write")
        add("--config", metavar="FILE", type=Path, help="an HCopy configuration to train with")
        add("--format", choices=["htk", "plain"], help="of the dictionary, if it could be either")
        for option, of in ("--encoding", "transcripts"), ("--dictionary-encoding", "dictionary"):
            add(option, metavar="NAME", default="utf-8", help=f"of the {of} (utf-8)")
        add("-j", "--jobs", metavar="N", type=int, default=-1, help="threads (one for each core)")
        add("-q", "--quiet", action="store_true", help="show no progress")
    return parser


def _align(options: argparse.Namespace) -> int:
    if options.adapt and not options.model:
        raise ValueError("--adapt needs --model.")
    if options.config and options.model:
        raise ValueError("--config is for training. A --model has its own.")
    corpus, aligner = _read_inputs(options, options.model)
    corpus.check_output(options.output)  # before the time that training takes
    if not options.model:
        aligner.fit(corpus)
    elif options.adapt:
        aligner.adapt(corpus)
    report = aligner.align_corpus(corpus, options.output)
    _list_unknown_words(report.unknown_words)
    _list_problems(report.problems)
    table = options.output / "confidence.csv"
    _say(f"Wrote {len(report.written)} TextGrids to {options.output}.")
    if report.written:
        _say(f"Check the first rows of {table}: they match their transcripts worst.")
    return _FAILED if not report.written else _SOME_SKIPPED if report.problems else _DONE


def _train(options: argparse.Namespace) -> int:
    corpus, aligner = _read_inputs(options, None)
    if options.output.is_dir():
        raise ValueError(f"MODEL is the folder {options.output}, but must be a file.")
    if options.output.exists() and any(map(options.output.samefile, corpus.files)):
        raise ValueError(f"{options.output} is an input, and would be replaced.")
    options.output.parent.mkdir(parents=True, exist_ok=True)
    aligner.fit(corpus).save(options.output)
    _list_unknown_words(aligner.unknown_words(corpus))
    _list_problems(aligner.skipped_)
    _say(
        f"Saved models of {len(aligner.models_.models) - 1} phones and silence as {options.output}."
    )
    return _SOME_SKIPPED if aligner.skipped_ else _DONE


def _read_inputs(options: argparse.Namespace, model: Path | None) -> tuple[Corpus, Aligner]:
    for encoding in options.encoding, options.dictionary_encoding:
        try:
            "".encode(encoding)
        except LookupError:
            raise ValueError(f"the encoding {encoding!r} is not one that Python knows.") from None
    corpus = Corpus(options.corpus, encoding=options.encoding)
    corpus._add_inputs(options.dictionary, options.config, model)
    try:
        dictionary = read_dictionary(
            options.dictionary, format=options.format, encoding=options.dictionary_encoding
        )
    except ValueError as error:
        raise ValueError(_with_options(error, "--dictionary-encoding")) from None
    if model is None:
        aligner = Aligner(config=options.config)
    elif model.is_dir():
        aligner = Aligner.from_htk(model, dictionary)
    elif not isinstance(aligner := load(model), Aligner):
        raise ValueError(f"{model} holds a {type(aligner).__name__}, but must hold an Aligner.")
    aligner.set_params(dictionary=dictionary, n_jobs=options.jobs, verbose=not options.quiet)
    return corpus, aligner


def _with_options(cause: object, encoding_option: str = "--encoding") -> str:
    """The library's messages name its arguments, which are options here."""
    text = re.sub(r"format='(htk|plain)'", r"--format \1", str(cause))
    return re.sub(r"Pass (its|the file's) encoding", f"Pass {encoding_option}", text)


def _list_unknown_words(counts: Counter[str]) -> None:
    if counts:
        _say("These words have no pronunciation that the models can say, and got the filler:")
        _say("  " + ", ".join(f"{word} ({count})" for word, count in counts.most_common()))


def _list_problems(problems: Mapping[str, str]) -> None:
    if problems:
        lines = [f"  {name}: {_with_options(cause)}" for name, cause in problems.items()]
        print("Skipped, wholly or in part:", *lines, sep="\n", file=sys.stderr)


def _say(text: str) -> None:
    """A console may lack the letters of a word or a path."""
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding))


if __name__ == "__main__":
    sys.exit(main())
