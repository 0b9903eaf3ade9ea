"""What a pass is, and the table of passes by name."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from irc.core.errors import IrcError, unknown_name
from irc.core.function import Function
from irc.core.records import frozen_record
from irc.rewrite import Rewriter, Rule

PASSES: dict[str, type["Pass"]] = {}


@frozen_record
class Pass:
    """A transformation of one Function; the Manager also runs it in every body.

    The fields of a subclass, a frozen attrs class or dataclass, are its options. A `name` registers it.
    It makes each change through the Rewriter, under one of its `rule_names`.
    """

    name: ClassVar[str] = ""
    rules: ClassVar[Sequence[Rule]] = ()
    """What the default `run` applies."""
    rule_docs: ClassVar[Mapping[str, str]] = {}
    """For a pass with a `run` of its own: what it does under each name."""
    enters_bodies: ClassVar[bool] = True

    def __init_subclass__(cls) -> None:
        if vars(cls).get("name"):
            PASSES[cls.name] = cls

    def run(self, function: Function, rewriter: Rewriter) -> None:
        rewriter.apply(function, self.rules)

    @classmethod
    def rule_names(cls) -> list[str]:
        """The names under which this pass rewrites, each of which can be switched off."""
        return [rule.name for rule in cls.rules] or list(cls.rule_docs) or [cls.name]


def rule_pass(name: str, rules: Sequence[Rule], doc: str = "") -> Pass:
    """Register a pass that applies `rules`."""
    kind = type(name, (Pass,), {"name": name, "rules": tuple(rules), "__doc__": doc})
    return kind()  # type: ignore[no-any-return]


def default_options(kind: type[Pass]) -> dict[str, Any]:
    """The options of a pass, however its class declares them."""
    parameters = inspect.signature(kind).parameters.values()
    return {p.name: p.default for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}


def parse_pass(spec: str) -> Pass:
    """A pass from `NAME` or `NAME:OPTION=VALUE:OPTION=VALUE`."""
    name, *settings = (part.strip() for part in spec.split(":"))
    if name not in PASSES:
        raise unknown_name("pass", name, PASSES)
    defaults = default_options(PASSES[name])
    options = {}
    for setting in settings:
        key, _, text = setting.partition("=")
        key = key.replace("-", "_")
        if key not in defaults:
            raise unknown_name(f"option of {name} called", key, defaults)
        options[key] = _option(key, text, defaults[key])
    return PASSES[name](**options)


def _option(key: str, text: str, default: Any) -> Any:
    try:
        if isinstance(default, bool):
            return {"": True, "true": True, "1": True, "false": False, "0": False}[text.lower()]
        return type(default)(text)
    except (KeyError, ValueError):
        raise IrcError(f"{text!r} is no value for {key}, which is like {default!r}") from None
