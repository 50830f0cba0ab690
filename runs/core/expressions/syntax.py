"""From an expression's text to its tree."""

from functools import cache

from lark import Lark, Token, Tree, UnexpectedCharacters, UnexpectedToken

from runs.core.expressions.operations import FUNCTIONS, TESTS, Function
from runs.core.expressions.values import ExpressionError
from runs.core.wording import counted, quoted, suggestion

Node = Tree[Token]

LONGEST = 1000
DEEPEST = 100
# A task's id may hold hyphens, so `pre-fit.error` is one name, while `n-1` and `a.x-b.x` subtract.
_GRAMMAR = r"""
?start: choice
?choice: either | either "if" either "else" choice
?either: both ("or" both)*
?both: negation ("and" negation)*
?negation: comparison | "not" negation -> opposite
?comparison: sum (COMPARE sum)*
?sum: product (SIGN product)*
?product: signed (TIMES signed)*
?signed: power | SIGN signed
?power: atom | atom POWER signed
?atom: NUMBER -> number
     | TEXT -> text
     | "true" -> true
     | "false" -> false
     | NAME -> name
     | NAME "(" (choice ("," choice)*)? ")" -> call
     | "(" choice ")"

COMPARE: /[<>=!]=|[<>]/
SIGN: /[-+]/
TIMES: /\*(?!\*)|\/\/?|%/
POWER: /\*\*|\^/
NUMBER: /([0-9]+(\.[0-9]*)?|\.[0-9]+)([eEdD][-+]?[0-9]+)?/
TEXT: /"[^"]*"|'[^']*'/
NAME: /([a-z][a-z0-9_-]*(?<!-)(?=\.[^\W\d]|\.`)|[^\W\d]\w*|`[^`]+`)(\.(\w+|`[^`]+`))*/
%ignore /\s+/
"""
_ADVICE = {
    "=": 'write "==" to compare, and "<=" or ">=" in that order',
    "&": 'write "and"',
    "|": 'write "or"',
    "!": 'write "not"',
    "{": "write a parameter's bare name, with no braces",
    "$": "write a parameter's bare name",
    "[": "write a result as TASK.KEY, with an unusual key in backticks",
    ",": "the decimal mark is a point",
    **dict.fromkeys("\"'`", "it is never closed"),
}


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr", lexer="basic", propagate_positions=True)


def tree_of(text: str) -> Node:
    if len(text) > LONGEST:
        raise ExpressionError(f"it is longer than the limit of {LONGEST:,} characters")
    if not text:
        raise ExpressionError("it is empty")
    try:
        tree = _parser().parse(text)
    except UnexpectedCharacters as error:
        raise _unexpected(text, error.char, error.pos_in_stream or 0) from None
    except UnexpectedToken as error:
        if error.token.type == "$END":
            raise ExpressionError(f"{quoted(text)} ends too early") from None
        raise _unexpected(text, str(error.token), error.token.start_pos or 0) from None
    _check(tree, depth=1)
    return tree


def name_of(token: object) -> str:
    return str(token).replace("`", "")


def _unexpected(text: str, found: str, position: int) -> ExpressionError:
    message = f"unexpected {quoted(found)} at character {position + 1} of {quoted(text)}"
    if found in _ADVICE:
        message += f"; {_ADVICE[found]}"
    return ExpressionError(message)


def _check(node: Node, depth: int) -> None:
    if depth > DEEPEST:
        raise ExpressionError(f"it is nested more than {DEEPEST} deep")
    if node.data == "call":
        _check_call(str(node.children[0]), len(node.children) - 1)
    for child in node.children:
        if isinstance(child, Tree):
            _check(child, depth + 1)


def _check_call(name: str, given: int) -> None:
    if name not in FUNCTIONS and name not in TESTS:
        raise ExpressionError(f"unknown function {quoted(name)}{suggestion(name, [*FUNCTIONS, *TESTS])}")
    function = FUNCTIONS.get(name, Function(abs))
    if given < function.least:
        raise ExpressionError(f"{name} needs at least {counted(function.least, 'argument')}")
    if function.most is not None and given > function.most:
        raise ExpressionError(f"{name} takes at most {counted(function.most, 'argument')}")
