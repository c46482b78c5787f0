"""How many values make a point, in a file that does not say.

Its size cannot tell: 50,000 rows of six are also 75,000 of four and 60,000 of five. But the columns of a scan hold
different kinds of values, and folding it at a wrong width mixes them. So each width is scored by how well a value's
column then predicts its kind, and KITTI's or nuScenes' layout is accepted only if it clearly beats the other widths.
"""

import numpy as np
import torch

_KITTI_COLUMNS = 4
_NUSCENES_COLUMNS = 5
_WIDEST_TRUNCATED = 12  # Widths are tried up to here whatever the size, and up to `_WIDEST` if they divide it.
_WIDEST_USUAL = 32
_WIDEST = 300

_SAMPLE = 8000  # Values that are scored.
_FEW_VALUES = 128
_MAGNITUDES = 4.0 ** np.arange(-2, 12)
_QUANTILES = np.linspace(0, 1, 9)[1:-1]
# How many values' weight the whole sample has in predicting a column: from a column of one kind to an ordinary one.
_PRIOR_WEIGHTS = np.array([0.5, 4, 32, 1024])

_CLEAR_LEAD = 2.0  # Of a score, which is a natural logarithm of odds.
_CLEAR_LEAD_A_VALUE = 0.08  # Two or three points cannot give as much.
_LEAST_GAIN = 0.03  # Of a score, for each value, from folding several points into one row.
_PLAIN_SCORE = 50.0  # Enough to suggest a width to the user.

_SWEEP = 1_000_000  # Values whose bearings are compared.
_SAME_BEARING = np.radians(10)
_NEAREST_RETURN = 1.5  # Metres. Sensors put missing returns nearer, and normals and colours lie there too.


def infer_columns(values: np.ndarray) -> int:
    """KITTI's 4 or nuScenes' 5. If that does not divide the number of values, the file is truncated."""
    values = _without_repeats(values)
    widths = _possible_widths(values)
    scores = _scores(values, {*widths, _KITTI_COLUMNS, _NUSCENES_COLUMNS})
    for columns in sorted((_KITTI_COLUMNS, _NUSCENES_COLUMNS), key=scores.__getitem__, reverse=True):
        if (
            _ends_as_expected(values, columns)
            and _beats_rivals(scores, widths, columns, len(values))
            and not any(_is_one_point(values, scores, width, columns) for width in widths if width % columns == 0)
        ):
            return columns
    likeliest = _likeliest(scores, widths)
    raise ValueError(
        "cannot tell that a point has KITTI's 4 values or nuScenes' 5; give the number of columns (--columns)"
        + (f", which may be {likeliest}" if likeliest else "")
    )


def better_width(values: np.ndarray, columns: int) -> int | None:
    """Another width, if the values plainly have that one and `columns` would mix their columns."""
    widths = _possible_widths(values)
    scores = _scores(values, {*widths, columns})
    likeliest = _likeliest(scores, widths)
    if likeliest and likeliest % columns and columns % likeliest and scores[likeliest] > 2 * scores[columns]:
        return likeliest
    return None


def _without_repeats(values: np.ndarray) -> np.ndarray:
    """A few points that are repeated say no more than they do once."""
    for period in range(1, min(_WIDEST, len(values))):
        is_candidate = len(values) % period == 0 and (values[:period] == values[period : 2 * period]).all()
        if is_candidate and (values[period:] == values[:-period]).all():
            return values[:period]
    return values


def _possible_widths(values: np.ndarray) -> list[int]:
    """Those that the size allows, and the narrow ones that it would allow if the file were not truncated."""
    any_size = _WIDEST_TRUNCATED if len(values) >= _SAMPLE else 0
    return [width for width in range(1, _WIDEST) if len(values) % width == 0 or width <= any_size]


def _likeliest(scores: dict[int, float], widths: list[int]) -> int | None:
    """The narrowest that scores nearly as the best does, since a multiple of the right width may score more."""
    usual = [width for width in widths if 3 <= width <= _WIDEST_USUAL]
    best = max((scores[width] for width in usual), default=0)
    return next(width for width in usual if scores[width] > 0.75 * best) if best > _PLAIN_SCORE else None


def _scores(values: np.ndarray, widths: set[int]) -> dict[int, float]:
    listed = list(widths)
    by_trait = [_log_odds(kinds, listed) for kinds in _traits(_stretch(values, _SAMPLE))]
    return dict(zip(listed, np.sum(by_trait, axis=0).tolist(), strict=True))


def _stretch(values: np.ndarray, length: int) -> np.ndarray:
    """It starts after any padding, and at a whole point of either layout."""
    first = int((np.abs(values) > 0).argmax())
    start = first - first % (_KITTI_COLUMNS * _NUSCENES_COLUMNS)
    return values[start : start + length]


def _traits(sample: np.ndarray) -> list[np.ndarray]:
    """Ways to sort the values into kinds, numbered from 0: by size, and by being negative or whole."""
    if len(sample) < _FEW_VALUES:  # Ranks would part values that are alike.
        sizes = np.searchsorted(_MAGNITUDES, np.abs(sample))
    else:
        sizes = np.searchsorted(np.sort(sample)[(_QUANTILES * len(sample)).astype(int)], sample)
    traits = (sizes, (sample < 0).astype(int), (sample == np.floor(sample)).astype(int))
    return [(np.cumsum(np.bincount(kinds) > 0) - 1)[kinds] for kinds in traits]  # No number is left unused.


def _log_odds(kinds: np.ndarray, widths: list[int]) -> np.ndarray:
    """For each width, that every column draws its kinds in proportions of its own (Dirichlet-multinomial)."""
    shares = torch.from_numpy(np.bincount(kinds) / len(kinds))
    counts = torch.from_numpy(np.concatenate([_count_by_column(kinds, len(shares), width) for width in widths]))

    def log_rising_factorial(start: torch.Tensor, steps: torch.Tensor) -> torch.Tensor:
        return (torch.lgamma(start + steps) - torch.lgamma(start)).sum(dim=-1)

    weights = torch.from_numpy(_PRIOR_WEIGHTS).view(-1, 1, 1)
    by_weight = log_rising_factorial(weights * shares, counts)
    by_weight -= log_rising_factorial(weights, counts.sum(dim=1, keepdim=True))
    by_column = by_weight.logsumexp(dim=0) - np.log(len(weights)) - (counts * shares.log()).sum(dim=1)
    return np.add.reduceat(by_column.numpy(), np.cumsum(widths) - widths)


def _count_by_column(kinds: np.ndarray, kind_count: int, width: int) -> np.ndarray:
    """(width, kind_count)."""
    cells = np.tile(np.arange(width) * kind_count, len(kinds) // width + 1)[: len(kinds)] + kinds
    return np.bincount(cells, minlength=width * kind_count).reshape(width, kind_count)


def _ends_as_expected(values: np.ndarray, columns: int) -> bool:
    """KITTI's points end in a reflectance, and nuScenes' in the number of a ring."""
    last = values[columns - 1 :: columns]
    last = last[np.isfinite(last)]
    is_whole = columns == _KITTI_COLUMNS or (last == np.floor(last)).all()
    return bool(is_whole and ((last >= 0) & (last <= 255)).all())


def _beats_rivals(scores: dict[int, float], widths: list[int], columns: int, total: int) -> bool:
    """Widths 1 and 2 stand for columns that cannot be told apart. Multiples are judged by `_is_one_point`."""
    lead = min(_CLEAR_LEAD, _CLEAR_LEAD_A_VALUE * total)
    rivals = [width for width in widths if width <= _WIDEST_USUAL and width % columns]
    return total == columns or all(scores[columns] > scores[rival] + lead for rival in rivals)


def _is_one_point(values: np.ndarray, scores: dict[int, float], width: int, columns: int) -> bool:
    """Whether a row of `width` values is one point, although it would also divide into points of `columns`."""
    rows = _whole_rows(_stretch(values, _SAMPLE), width)
    if len(rows) < 2 or scores[width] <= scores[columns]:
        return False
    if width > _WIDEST_USUAL and scores[width] < 3 * scores[columns]:
        return False  # So long a pattern is a sensor's or a grid's, if the points explain much of it.
    distinct = np.unique(rows, axis=0).ravel()  # Repeated points make a pattern too.
    rescored = _scores(distinct, {width, columns})
    gain = rescored[width] - rescored[columns]
    return gain > _LEAST_GAIN * len(distinct) and not _are_fired_in_turn(values, width, columns)


def _are_fired_in_turn(values: np.ndarray, width: int, columns: int) -> bool:
    """A sensor's lasers differ from each other, but point the same way at any one time."""
    rows = _whole_rows(_stretch(values, _SWEEP), width)
    x, y = rows.reshape(-1, columns)[:, :2].T
    bearings = np.where(np.hypot(x, y) > _NEAREST_RETURN, np.arctan2(y, x), np.nan)
    turns = np.abs((np.roll(bearings, -1) - bearings + np.pi) % (2 * np.pi) - np.pi).reshape(len(rows), -1)
    are_steady = (turns < _SAME_BEARING).sum(axis=0) > np.isfinite(turns).sum(axis=0) / 2
    return bool((~are_steady).sum() <= 1)  # One step may lead back to the start of a line.


def _whole_rows(values: np.ndarray, width: int) -> np.ndarray:
    return values[: len(values) // width * width].reshape(-1, width)
