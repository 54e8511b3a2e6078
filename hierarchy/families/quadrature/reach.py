"""Reads from a description whether quadrature can follow its likelihood in θ."""

from hierarchy.description.model import Model
from hierarchy.description.nodes import Call, Name, Node, Number
from hierarchy.laws import TABLE
from hierarchy.laws.supports import REAL, Positive

_MONOTONE = {
    "+", "-", "*", "/", "negative", "exp", "expm1", "log", "log1p", "log2", "log10", "sqrt", "erf",
    "invlogit", "logit", "invprobit", "probit", "softplus", "tanh", "softmax",
}  # fmt: skip
_KEEP_SIGNS = {"+", "-", "*", "/", "negative", "expm1", "erf", "tanh"}
_BOUNDS = ("lower", "upper", "m", "n")


def applies(model: Model) -> bool:
    if len(model.theta) != 1 or model.theta[0].ndim:
        return False
    prior = model.theta[0].distribution
    if not prior.compile_free or not prior.proper or prior.name == "Mixture":
        return False
    if any(part.name in TABLE and TABLE[part.name].support.discrete for part in prior.within()):
        return False
    dists = [entry.distribution for entry in model.outcomes]
    arguments = (a for dist in dists for part in dist.within() for a in part.arguments)
    return all(dist.compile_free for dist in dists) and all(
        _mentions(model, node) <= (key not in _BOUNDS) for key, node in arguments
    )


def moving_bounds(model: Model) -> bool:
    """Whether γ moves the ends of θ's support, and with them its free coordinate."""
    parts = model.theta[0].distribution.within()
    return bool(model.unknowns(n for part in parts for key, n in part.arguments if key in _BOUNDS))


def bumpy(model: Model, most_rows: int) -> bool:
    """Whether each row, or each part of a mixture, may give the likelihood a hump of its own."""
    names = {part.name for entry in model.outcomes for part in entry.distribution.within()}
    return "Mixture" in names or (most_rows > 1 and bool(names & {"StudentT", "Cauchy"}))


def _mentions(model: Model, node: Node) -> int:
    """How often θ occurs. Where it could give the likelihood a jump or a twin peak, that is 2."""
    (theta,) = model.theta
    if theta.name not in model.unknowns([node]):
        return 0
    node = model.resolved(node)
    if isinstance(node, Name):
        return 1
    counts = [_mentions(model, child) for child in node.children()]
    match node:
        case Call("where") if not counts[0]:
            return max(counts)
        case Call("/", (_, below)) if counts[1] and _signed(model, below):
            return 2
        case Call("**", (base, power)):
            law = TABLE.get(theta.distribution.name)
            signed = model.resolved(base) != Name(theta.name) or not isinstance(
                law and law.support, Positive
            )
            return 2 if counts[0] and (signed or not isinstance(power, Number)) else sum(counts)
        case Call(function) if function not in _MONOTONE:
            return 2
    return sum(counts)


def _signed(model: Model, node: Node) -> bool:
    """Whether a θ on the whole real line can carry this expression through 0."""
    (theta,) = model.theta
    match model.resolved(node):
        case Name(theta.name):
            law = TABLE.get(theta.distribution.name)
            return law is not None and law.support is REAL
        case Call(function, arguments) if function in _KEEP_SIGNS:
            return any(_signed(model, argument) for argument in arguments)
    return False
