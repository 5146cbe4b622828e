"""What all figures share: the palette, the style of each method, and the creation and saving of figures."""

import io
import os
import zlib
from collections.abc import Iterable
from typing import Any, NamedTuple

import matplotlib as mpl
import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import Locator, LogLocator, MaxNLocator, NullFormatter

from ghmm_bayes.utils.atomic_write import replace_atomically

# The Okabe-Ito and Tol palettes stay distinct under the common kinds of colour blindness.
BLUE = "#0072B2"
SKY = "#56B4E9"
ORANGE = "#E69F00"
RED = "#D55E00"
GREEN = "#009E73"
PINK = "#CC79A7"
INDIGO = "#332288"
WINE = "#882255"
OLIVE = "#999933"
TEAL = "#44AA99"
GREY = "#888888"
BLACK = "#000000"


class _LineStyle(NamedTuple):
    """Keyword arguments of `matplotlib.axes.Axes.plot`."""

    color: str
    marker: Any
    linestyle: Any


# Online rules are dashed. Methods with similar colours have different markers.
_BUILTIN_STYLES = {
    "bayes_online": _LineStyle(BLACK, ".", "--"),
    "bayes_offline": _LineStyle(BLACK, ".", "-"),
    "clusterer_online": _LineStyle(BLACK, "_", "--"),
    "clusterer_offline": _LineStyle(BLACK, "_", "-"),
    "sign": _LineStyle(GREY, "x", "--"),
    "online_window": _LineStyle(ORANGE, "o", "--"),
    "offline_window": _LineStyle(RED, "s", "-"),
    "offline_window_ungated": _LineStyle(PINK, "D", "-"),
    "centered_window": _LineStyle(GREEN, "^", "-"),
    "online_barrier": _LineStyle(SKY, "v", "--"),
    "offline_barrier": _LineStyle(BLUE, "v", "-"),
    "viterbi": _LineStyle(OLIVE, "P", "-"),
    "hmmlearn": _LineStyle(GREY, "+", ":"),
    "adaptive_online_window": _LineStyle(OLIVE, "<", "--"),
    "adaptive_offline_window": _LineStyle(WINE, ">", "-"),
    "fit": _LineStyle(INDIGO, "*", "-"),
    "fit_online": _LineStyle(INDIGO, "*", "--"),
    "hmmlearn_em": _LineStyle(TEAL, "X", ":"),
    "pymc": _LineStyle(PINK, "h", "-."),
    "kmeans": _LineStyle(GREY, "d", "-."),
}
# For user-defined methods. No built-in method has any of these colours, markers or line styles.
_CUSTOM_COLORS = ("#EE3377", "#117733", "#AA4499", "#8C510A", "#004488", "#BBAA00", "#33BBEE")
_CUSTOM_MARKERS = ("p", "1", "8", "2", (4, 1, 0), "3", (6, 1, 0), "4")
_CUSTOM_LINESTYLES = ((0, (5, 1)), (0, (3, 1, 1, 1, 1, 1)), (0, (1, 1, 6, 1)))

_DEFAULT_FIGURE_SIZE = (6.4, 4.2)  # inches
_PNG_DPI = 130
_TRUETYPE_FONT_TYPE = 42  # journals reject Type 3 fonts, which are matplotlib's default for PDF


def method_style(name: str) -> dict[str, Any]:
    """Return the line style of a method, so that it looks the same in every figure.

    Parameters
    ----------
    name : str
        The name of a method. The style of a method that is not built in is derived from a hash of its name.

    Returns
    -------
    dict
        The keyword arguments ``color``, ``marker`` and ``linestyle`` of `matplotlib.axes.Axes.plot`.
    """
    return assign_method_styles([name])[name]


def assign_method_styles(names: Iterable[str]) -> dict[str, dict[str, Any]]:
    """Return the `method_style` of each of the methods that share a figure, keyed by name.

    A user-defined method whose colour is used by an earlier one in `names` gets the next unused colour.
    """
    styles = {}
    used_indices: set[int] = set()
    for name in dict.fromkeys(names):
        if name in _BUILTIN_STYLES:
            style = _BUILTIN_STYLES[name]
        else:
            index = _find_unused_style_index(name, used_indices)
            used_indices.add(index)
            style = _LineStyle(
                color=_CUSTOM_COLORS[index % len(_CUSTOM_COLORS)],
                marker=_CUSTOM_MARKERS[index % len(_CUSTOM_MARKERS)],
                linestyle=_CUSTOM_LINESTYLES[index % len(_CUSTOM_LINESTYLES)],
            )
        styles[name] = style._asdict()
    return styles


def _find_unused_style_index(name: str, used_indices: set[int]) -> int:
    """Probe linearly from a hash of `name`. Every colour is used once before any is used again."""
    color_count = len(_CUSTOM_COLORS)
    cycle_start = len(used_indices) // color_count * color_count
    probe = zlib.crc32(name.encode())
    while cycle_start + probe % color_count in used_indices:
        probe += 1
    return cycle_start + probe % color_count


class TrueTypeFigure(Figure):
    """A figure that embeds TrueType fonts in PDF files. The global ``rcParams`` are restored after each save."""

    def savefig(self, fname: Any, **options: Any) -> None:
        """Save the figure. The parameters are those of `matplotlib.figure.Figure.savefig`."""
        _save_with_truetype_fonts(self, fname, **options)


def _save_with_truetype_fonts(figure: Figure, destination: Any, **options: Any) -> None:
    # A multipage `PdfPages` embeds its fonts when it is closed, after this call. Its text would be unreadable if it
    # were encoded here for a different font type. The class is recognized by its method, because it is slow to import.
    is_multipage = hasattr(destination, "get_pagecount")
    with mpl.rc_context(None if is_multipage else {"pdf.fonttype": _TRUETYPE_FONT_TYPE}):
        Figure.savefig(figure, destination, **options)


def create_figure(
    row_count: int = 1, column_count: int = 1, *, size: tuple[float, float] = _DEFAULT_FIGURE_SIZE, **options: Any
) -> tuple[Figure, Any]:
    """Create a `TrueTypeFigure` with a constrained layout. The package creates all its figures with this function.

    Parameters
    ----------
    row_count, column_count : int, default 1
        The shape of the grid of axes.
    size : (width, height)
        The size of the whole figure, in inches.
    **options
        Passed to `matplotlib.pyplot.subplots`, for example ``squeeze`` or ``sharey``.

    Returns
    -------
    figure : Figure
    axes : Axes or array of Axes
        As returned by `matplotlib.pyplot.subplots`.
    """
    return plt.subplots(
        row_count, column_count, figsize=size, layout="constrained", FigureClass=TrueTypeFigure, **options
    )


def get_or_create_axes(ax: Axes | None, size: tuple[float, float] = _DEFAULT_FIGURE_SIZE) -> Axes:
    """Return `ax`, or if it is None the axes of a new figure of `size` (width, height) in inches."""
    if ax is not None:
        return ax
    _, new_ax = create_figure(size=size)
    return new_ax


def save_figure(figure: Figure, *destinations: str | os.PathLike[str] | io.BytesIO) -> None:
    """Write `figure` to each destination, and close it.

    A path is written atomically, in the format of its suffix. A buffer receives a PNG image.
    """
    png_buffer = io.BytesIO()
    figure.savefig(png_buffer, format="png", dpi=_PNG_DPI)
    figure.set_layout_engine("none")  # the layout is final, and computing it again takes longer than drawing
    for destination in destinations:
        if isinstance(destination, io.BytesIO):
            destination.write(png_buffer.getvalue())
            continue
        with replace_atomically(destination) as temporary_path:
            if temporary_path.suffix == ".png":
                temporary_path.write_bytes(png_buffer.getvalue())
            else:
                _save_with_truetype_fonts(figure, temporary_path)
    plt.close(figure)


def escape_mathtext(text: str) -> str:
    """Escape the dollar signs in user-supplied `text`, so that matplotlib does not parse it as mathtext."""
    return text.replace("$", r"\$")


def set_decimal_log_ticks(axis: Axis) -> None:
    """Label a logarithmic `axis` with decimal numbers. The narrower its range, the denser the ticks."""
    lower, upper = sorted(axis.get_view_interval())
    locator: Locator
    if upper > 300 * lower:
        locator = LogLocator(subs=(1,))
    elif upper > 7 * lower:
        locator = LogLocator(subs=(1, 2, 5))
    else:
        locator = MaxNLocator(7, steps=[1, 2, 5, 10])
    axis.set_major_locator(locator)
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(NullFormatter())
