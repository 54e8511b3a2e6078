"""Cells as labels, whatever type a table stores them in."""

import datetime as dt
import re
from collections.abc import Iterable
from decimal import Decimal
from typing import Any
from unicodedata import normalize
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from hierarchy.data.design import Labels
from hierarchy.errors import DataError

# White space of every script, then the invisible marks that come along with copied text.
_STRAY = "".join(filter(str.isspace, map(chr, range(0x3001)))) + "\0\u200b\u200e\u200f\u2060\ufeff"
_FULL_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}
_NUMBER = re.compile(r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$", re.ASCII)
_WHOLE = re.compile(r"-?\d+(\.0)?$")
_KEPT_AS_THEY_ARE = ({dt.date}, {dt.time}, {Decimal}, {UUID})
_TEXT = pd.StringDtype("pyarrow", np.nan)


def plain(name: Any) -> str:
    """A name or label without its case, its letters' width and surrounding spaces."""
    return _folded(normalize("NFC", _as_text(name).strip(_STRAY)))


def _folded(text: str) -> str:
    return (text if text.isascii() else text.translate(_FULL_WIDTH)).casefold()


def _as_text(label: Any) -> str:
    if isinstance(label, bytes):
        return label.decode(errors="backslashreplace")
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)


def trimmed(text: pa.Array) -> pa.Array:
    return pc.utf8_trim(text, _STRAY)


def text_numbers(text: pa.Array) -> np.ndarray:
    """Each text as a number, or NaN where it is none."""
    numeric = pc.if_else(pc.match_substring_regex(text, _NUMBER.pattern), text, None)
    return numeric.cast(pa.float64()).to_numpy(zero_copy_only=False)


def factorized(cells: pd.Series) -> tuple[np.ndarray, pa.Array | pd.Index]:
    """Each cell's position among the distinct values, or −1 if empty. Text comes as Arrow's."""
    if isinstance(cells.array, pd.arrays.ArrowStringArray):
        encoded = cells.array.__arrow_array__().dictionary_encode().combine_chunks()
        codes = encoded.indices.fill_null(-1) if encoded.null_count else encoded.indices
        return codes.to_numpy(), encoded.dictionary
    try:
        codes, found = pd.factorize(cells.to_numpy() if _is_numpy(cells) else cells.array)
        if isinstance(found, pd.Categorical):
            found = found.categories[found.codes]
        return codes, _simplest(pd.Index(found, tupleize_cols=False))
    except (TypeError, UnicodeError, pa.ArrowNotImplementedError) as error:
        raise DataError(
            f'The cells of "{cells.name}" cannot be read ({error}). Each must hold one number or '
            "one piece of valid text; .explode() gives each item of a list its own row."
        ) from None


def _is_numpy(cells: pd.Series | pd.Index) -> bool:
    return isinstance(cells.dtype, np.dtype) and cells.dtype.kind not in "mM"


def _simplest(found: pd.Index) -> pa.Array | pd.Index:
    if _is_numpy(found) and found.dtype != object:
        return found
    items = found.tolist()
    kinds = set(map(type, items))
    if kinds in _KEPT_AS_THEY_ARE:
        return pd.Index(items, dtype=object)
    if kinds <= {str}:
        return pa.array(items, pa.large_string())
    inferred = pd.Index(items, tupleize_cols=False)
    # Among floats, a long integer would lose its last digits.
    exact = inferred.dtype.kind != "f" or all(
        x == y or x != x for x, y in zip(items, inferred, strict=True)
    )
    if inferred.dtype != object and inferred.dtype != "str" and exact:
        return inferred
    return pa.array(map(_as_text, items), pa.large_string())


def tidied(cells: pd.Series) -> Labels:
    """Sorted labels without stray spaces. The code of a missing or blank cell is −1."""
    codes, found = factorized(cells)
    if isinstance(found, pa.Array):
        places, labels = _sorted_text(found)
    elif found.is_monotonic_increasing and not found.hasnans:
        return Labels(codes, _whole(found))
    else:
        places, labels = pd.factorize(found, sort=True)
    return Labels(np.append(places, -1).take(codes), _whole(labels))


def _whole(labels: pd.Index) -> pd.Index:
    if labels.dtype.kind in "iu" and labels.dtype.itemsize < 8:
        return labels.astype(np.int64)
    if labels.dtype.kind != "f":
        return labels
    values = labels.to_numpy()
    whole = (values == np.round(values)) & (
        np.abs(values) < 2.0 ** (np.finfo(values.dtype).nmant + 1)
    )
    # By way of text, single precision's 0.1 becomes 0.1 and not 0.10000000149.
    return labels.astype(np.int64) if whole.all() else pd.Index(values.astype(str).astype(float))


def _sorted_text(found: pa.Array) -> tuple[np.ndarray, pd.Index]:
    texts = [normalize("NFC", x.strip(_STRAY)) for x in found.to_numpy(zero_copy_only=False)]
    numeric = all(map(_NUMBER.match, filter(None, texts)))
    if numeric and all(map(_WHOLE.match, filter(None, texts))):
        texts = [text.removesuffix(".0") for text in texts]
    text = pa.array(texts, pa.large_string())
    ranks = pc.rank(text, tiebreaker="dense").to_numpy().astype(np.intp)
    one_each = np.zeros(ranks.max(initial=0), np.intp)
    one_each[ranks - 1] = np.arange(len(ranks))
    order = one_each[int("" in texts) :]
    if numeric:
        # Numbers that were saved as text keep the order of numbers.
        order = order[np.argsort([float(texts[at]) for at in order.tolist()], kind="stable")]
    places = np.full(len(texts) + 1, -1)
    places[ranks[order]] = np.arange(len(order))
    return places[ranks], pd.Index(
        pd.arrays.ArrowStringArray(text.take(order), dtype=_TEXT), copy=False
    )


def texts_of(labels: pd.Index) -> np.ndarray:
    """The labels as Python's strings if they are text, and else none."""
    if not isinstance(labels.dtype, pd.StringDtype):
        return np.zeros(0, object)
    return labels.array.__arrow_array__().to_numpy()


def twins(texts: Iterable[str]) -> np.ndarray:
    """The positions of texts that differ only in case, spacing or a final period, side by side."""
    folded = [" ".join(_folded(text).rstrip(".").split()) for text in texts]
    if len(set(folded)) == len(folded):
        return np.zeros(0, int)
    each = pd.Series(folded)
    return each[each.duplicated(keep=False)].sort_values(kind="stable").index.to_numpy()
