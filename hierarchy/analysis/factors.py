"""A region's Bayes factor against its complement, as figures and in words."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from hierarchy.analysis.mass.measures import Odds, finite_exp
from hierarchy.errors import ModelError

TRUSTED_ERROR = 0.5
_SETTLED = 0.25
"""More of the posterior than this against the favoured side means that the prior opposed it."""
_STRENGTHS = ((100, "extreme"), (30, "very strong"), (10, "strong"), (3, "moderate"))

IMPROPER = "The prior is improper, so the Bayes factor is undefined."


@dataclass(frozen=True)
class Weighing:
    """`prior` is None if it is improper."""

    posterior: Odds
    prior: Odds | None

    def __post_init__(self) -> None:
        if self.prior and self.prior.side and self.prior.side == self.posterior.side:
            raise ModelError(
                "Neither the prior's draws nor the posterior's fall on both sides of the "
                "hypothesis, and its mass could not be integrated, so the Bayes factor has no "
                "bound. Use a less extreme hypothesis, such as a larger epsilon."
            )

    @property
    def factor(self) -> Odds | None:
        if not self.prior:
            return None
        error = float(np.hypot(self.posterior.error, self.prior.error))
        side = self.posterior.side or -self.prior.side
        return Odds(self.posterior.log - self.prior.log, error, side)

    @property
    def side(self) -> int:
        return (self.factor or self.posterior).side

    @property
    def strength(self) -> str | None:
        """The conventional word for the evidence; None if there is too little, or a poor bound."""
        factor = self.factor
        if not factor or factor.side * factor.log < 0:
            return None
        return next((word for least, word in _STRENGTHS if abs(factor.log) >= np.log(least)), None)

    def probability(self, weight: float | None) -> float:
        """Of the hypothesis, if it has this prior weight in place of its prior mass."""
        if weight is None:
            return self.posterior.mass
        if not self.factor:
            raise ModelError(f"{IMPROPER} Use proper priors, or leave the prior weights out.")
        return Odds(self.factor.log + special.logit(weight), 0.0).mass

    def figures(self, name: str) -> dict[str, float]:
        """A row of a table. `name` is that of the Bayes factor."""
        factor = self.factor or Odds(np.nan, np.nan)
        return {
            "posterior_mass": self.posterior.mass,
            "prior_mass": self.prior.mass if self.prior else np.nan,
            name: finite_exp(factor.log),
            f"log_{name}": factor.log,
            f"log_{name}_error": factor.error,
            "bound": bool(self.side),
        }

    def doubts(self, name: str) -> tuple[str, ...]:
        if self.side or (error := (self.factor or self.posterior).error) <= TRUSTED_ERROR:
            return ()
        return (
            f"Few draws fall on one side of {name}: its log odds have a numerical error of "
            f"{error:.2g}. Fit again with more draws.",
        )

    def masses_in_words(self) -> str:
        before = f" and {mass_in_words(self.prior)} of the prior" if self.prior else ""
        return f"{mass_in_words(self.posterior)} of the posterior{before}"

    def in_words(self, name: str, rival: str) -> str:
        """What the Bayes factor says of a hypothesis and its complement."""
        if not (factor := self.factor):
            return IMPROPER
        winner, loser = (name, rival) if factor.log > 0 else (rival, name)
        times, strength = number_in_words(abs(factor.log)), self.strength
        if factor.side and not strength:
            return (
                f"The Bayes factor for {name} is {_relation(factor)}{number_in_words(factor.log)}, "
                "which decides nothing. Fit again with more draws."
            )
        verdict = f"{strength} evidence for {winner}" if strength else "too little to decide"
        more = " or stronger" if factor.side and strength != "extreme" else ""
        at_least = "at least " if factor.side else ""
        return (
            f"The data are {at_least}{times} times as likely under {winner} as under {loser}: "
            f"{verdict}{more}."
        ) + self._unsettled(winner, loser, factor.log > 0)

    def _unsettled(self, winner: str, loser: str, inside: bool) -> str:
        """A Bayes factor is a change of odds, and is easily misread as the odds themselves."""
        against = -self.posterior if inside else self.posterior
        if not self.strength or against.mass <= _SETTLED:
            return ""
        return (
            f" That does not settle it: {loser} still holds {against.mass:.0%} of the posterior, "
            f"since the prior gave {winner} so little."
        )


def _relation(odds: Odds) -> str:
    return {-1: "at most ", 0: "", 1: "at least "}[odds.side]


def number_in_words(log: float) -> str:
    """exp(log) to three figures, or to two if it needs an exponent, however large that is."""
    if abs(log) < np.log(1e4):
        return f"{float(f'{np.exp(log):.3g}'):g}"
    exponent = int(np.floor(log / np.log(10)))
    digits, _, carry = f"{np.exp(log - exponent * np.log(10)):.1e}".partition("e")
    return f"{digits}e{exponent + int(carry)}"


def mass_in_words(odds: Odds) -> str:
    if odds.log > np.log(999):
        return f"all but {_relation(-odds)}{number_in_words((-odds).log_mass)}"
    return _relation(odds) + number_in_words(odds.log_mass)
