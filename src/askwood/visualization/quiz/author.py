"""The quiz's texts: the defaults in words.toml, overridden by the author's wordings file."""

import re
import tomllib
from dataclasses import replace
from importlib import resources

from askwood.data.vocabulary import fold_label
from askwood.io.wordings import apply_wordings, format_wordings_template, read_wordings
from askwood.model.model import Model
from askwood.utils.errors import AskwoodError, suggest_name
from askwood.utils.files import PathLike

PLACEHOLDER = re.compile(r"\{\w+\}")
# The language, then an optional script and region: what every browser's number formats accept.
LANGUAGE = re.compile(r"[a-z]{2,3}(-[a-z]{4})?(-[a-z]{2}|-[0-9]{3})?", re.IGNORECASE | re.ASCII)
HEADINGS = ("title", "introduction")


def apply_wordings_file(model: Model, path: PathLike) -> Model:
    """Return `model` with the wordings in `path` applied. Omitted entries are unchanged."""
    wordings = read_wordings(path)
    schema, target = apply_wordings(wordings, model.schema, model.target)
    texts = {**model.texts, **wordings.texts}
    for section in ("outcomes", "words"):
        texts[section] = {**model.texts.get(section, {}), **wordings.texts.get(section, {})}
    return replace(model, schema=schema, target=target, texts=texts)


def format_quiz_wordings(model: Model) -> str:
    """Format the quiz's current texts as a wordings file, for the columns that it uses."""
    words = {key: text for key, text in get_interface_words(model).items() if key not in HEADINGS}
    used_columns = tuple(model.schema.columns[source] for source in sorted(model.used_columns))
    texts = {**model.texts, "words": words}
    return format_wordings_template(
        replace(model.schema, columns=used_columns), model.target, texts
    )


def get_interface_words(model: Model) -> dict[str, str]:
    """Return the default interface texts with the model's validated overrides applied."""
    defaults = tomllib.loads(resources.files(__package__).joinpath("words.toml").read_text("utf-8"))
    overrides = model.texts.get("words", {})
    for key, text in overrides.items():
        if key not in defaults:
            raise AskwoodError(
                f"The quiz has no word called {key!r}. {suggest_name(key, defaults)}"
            )
        allowed = PLACEHOLDER.findall(defaults[key])
        if unknown := sorted(set(PLACEHOLDER.findall(text)) - set(allowed)):
            hint = f"Use {' or '.join(allowed)}." if allowed else "Take it out."
            raise AskwoodError(f"The quiz cannot fill in {unknown[0]} in {key!r}. {hint}")
    words = defaults | {key: text for key, text in overrides.items() if text}
    if not LANGUAGE.fullmatch(words["language"]):
        raise AskwoodError(
            f"The language must be a code such as 'de' or 'pt-BR', not {words['language']!r}."
        )
    return words


def get_outcome_texts(model: Model) -> list[str]:
    """Return the author's text for each class, or ""."""
    labels = list(map(str, model.target.classes))
    class_indices = {fold_label(label): index for index, label in enumerate(labels)}
    class_indices |= {label: index for index, label in enumerate(labels)}
    texts = [""] * len(labels)
    for label, text in model.texts.get("outcomes", {}).items():
        class_index = class_indices.get(label, class_indices.get(fold_label(label)))
        if class_index is None:
            hint = suggest_name(label, labels) if labels else "It predicts a number."
            raise AskwoodError(f"The model has no outcome {label!r} to give a text. {hint}")
        texts[class_index] = text
    return texts


def format_display_name(wording: str | None, name: str) -> str:
    """Return `wording`, or else `name` with snake case or camel case converted to spaces."""
    if wording and wording != name:
        return wording
    if re.fullmatch(r"[a-z]{2,}([A-Z][a-z]+)+", name):
        return re.sub("(?=[A-Z])", " ", name).lower()
    return name.replace("_", " ") if re.fullmatch(r"[a-z]+(_[a-z0-9]+)+", name) else name
