"""A formula's text, read into variables and terms. Formulaic expands the operators, and never sees a name."""

import ast
import re
from collections.abc import Collection
from functools import lru_cache
from typing import NamedTuple

from jaxglm.data.tables.formulaic_internals import AbsentTerm, FormulaicError, expand, tokens

STRING = r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
#: A string, which is passed over, or a name in backticks.
QUOTED = re.compile(rf"({STRING})|`([^`]*)`")
#: Those, or what R spells differently: a power, or the dot in an argument such as `include.lowest`.
SPELT = re.compile(rf"{QUOTED.pattern}|(\^)|(?<=\w)\.(?=\w+\s*=[^=])")
HINT = "Arithmetic and comparisons go inside I(), and a name with spaces or signs in backticks, as `my column`."


class Atom(NamedTuple):
    """A variable as the formula writes it."""

    text: str
    is_column: bool
    """If not, it is an expression."""


class Sentence(NamedTuple):
    text: str
    skeleton: str
    """The text with the word `v0` for the first atom, and so on."""
    atoms: tuple[Atom, ...]

    @property
    def response(self) -> Atom:
        left, tilde, _ = self.skeleton.partition("~")
        if not tilde:
            raise self._wrong_form()
        if not (found := re.fullmatch(r"[( ]*v(\d+)[) ]*", left)):
            raise ValueError(
                f"{self.text!r} must have one response before the ~. Put arithmetic inside I(). For successes out of "
                "trials, write cbind(successes, trials - successes)."
            )
        return self.atoms[int(found[1])]

    def terms(self, dot: Collection[str], spare: Collection[str]) -> list[tuple[Atom, ...]]:
        """The right side, where the intercept is the term without atoms.

        A dot stands for the columns in `dot`. It leaves out those in `spare`, which may be removed from it even so.
        """
        dot, spare = (dot, spare) if "." in self.skeleton.split() else ((), ())
        atoms = list(dict.fromkeys([*self.atoms, *(Atom(name, True) for name in (*dot, *spare))]))
        words = {atom: f"v{i}" for i, atom in enumerate(atoms)}

        def spelt_out(message: Exception) -> str:
            return re.sub(r"\bv(\d+)\b", lambda word: atoms[int(word[1])].text, str(message).splitlines()[0])

        try:
            terms = expand(self.skeleton, *(tuple(words[Atom(name, True)] for name in part) for part in (dot, spare)))
        except AbsentTerm as term:
            raise ValueError(f"{self.text!r} removes {spelt_out(term)!r}, which is not among its terms.") from None
        except FormulaicError as error:
            raise ValueError(f"{self.text!r} is not a formula: {spelt_out(error)} {HINT}") from None
        if terms is None:
            raise self._wrong_form()
        if numbers := [word for term in terms if term != ("1",) for word in term if not word.startswith("v")]:
            raise ValueError(f"{numbers[0]} in {self.text!r} is not a column. Put arithmetic inside I(), as in I(2*x).")
        return [tuple(atoms[int(word[1:])] for word in term if word != "1") for term in terms]

    def _wrong_form(self) -> ValueError:
        return ValueError(f"{self.text!r} must have the form 'response ~ terms', with no | in it.")


@lru_cache
def read(text: str) -> Sentence:
    words, atoms = [], {}  # type: ignore[var-annotated]
    try:
        for kind, token in tokens(text):
            if kind in ("name", "python"):
                source = token if kind == "name" else _python(token)
                token = f"v{atoms.setdefault(Atom(source, kind == 'name' or source.isidentifier()), len(atoms))}"
            words.append("%in%" if token == "in" else token)
    except (FormulaicError, SyntaxError) as error:
        raise ValueError(f"{text!r} is not a formula: {str(error).splitlines()[0].rstrip('.')}. {HINT}") from None
    return Sentence(text, " ".join(words), tuple(atoms))


def _python(source: str) -> str:
    """An expression in Python's spelling and with even spacing, which makes it the name of its term."""
    names: list[str] = []

    def respell(match: re.Match[str]) -> str:
        if match[2] is None:
            return match[1] or ("**" if match[3] else "_")
        names.append(match[2] if match[2].isidentifier() else match[0])
        return f"_quoted_{len(names) - 1}"

    tree = ast.parse(SPELT.sub(respell, source).strip(), mode="eval")
    if any(isinstance(node, ast.Compare) and _swallows_logic(node) for node in ast.walk(tree)):
        raise ValueError(
            f"In {source}, Python would apply & or | before it compares, unlike R. Put parentheses round each "
            "comparison, as in (x > 1) & (z < 2)."
        )
    return re.sub(r"\b_quoted_(\d+)\b", lambda match: names[int(match[1])], ast.unparse(tree))


def _swallows_logic(node: ast.Compare) -> bool:
    """Whether an operand of a comparison is an & or | without parentheses of its own."""
    bare = node.comparators[:-1]
    bare += [node.left] * (node.left.col_offset == node.col_offset)
    bare += node.comparators[-1:] * (node.comparators[-1].end_col_offset == node.end_col_offset)
    return any(isinstance(part, ast.BinOp) and isinstance(part.op, ast.BitAnd | ast.BitOr) for part in bare)


def parse_expression(source: str) -> ast.Expression:
    """The tree of an atom's expression, with each name in backticks as the call `Q("name")`."""
    return ast.parse(QUOTED.sub(lambda match: match[1] or f"Q({match[2]!r})", source), mode="eval")


def call_arguments(atom: Atom, function: str) -> list[str] | None:
    """The arguments' sources, if the atom is a call of this function."""
    match atom.is_column or parse_expression(atom.text).body:
        case ast.Call(ast.Name(name), positional, keywords) if name == function:
            return [ast.unparse(node) for node in (*positional, *(keyword.value for keyword in keywords))]
    return None
