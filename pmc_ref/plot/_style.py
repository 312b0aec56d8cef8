"""What the pictures share: their Axes, colours, dashes and text."""

from typing import Any

from matplotlib.axes import Axes

# From the palette of Okabe and Ito, whose colours stay distinct in common colour blindness.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9")
BLUE, ORANGE, _, _, RED, SKY = COLOURS
_DASHES = ("-", "--", "-.", ":", (0, (7, 2)), (0, (4, 1, 1, 1, 1, 1)))


def axes(ax: Axes | None) -> Axes:
    """Return `ax`, or the Axes of a new figure."""
    if ax is None:
        from matplotlib import pyplot

        return pyplot.subplots(layout="constrained")[1]
    if not isinstance(ax, Axes):
        raise TypeError(f"ax must be one matplotlib Axes, not {type(ax).__name__}")
    return ax


def series(k: int) -> dict[str, Any]:
    """Return the colour and dash of the k-th line. No pair comes twice in 36 lines."""
    n = len(COLOURS)
    return {"color": COLOURS[k % n], "linestyle": _DASHES[(k + k // n) % n]}


def plain(text: object, limit: int = 60) -> str:
    """Return `text` on one line, in the form that matplotlib shows as it is written."""
    line = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))
    if len(line) > limit:
        line = f"{line[: limit // 2]}…{line[-(limit // 2) :]}"
    # Dollar signs would start mathematics, and a legend hides what starts with an underscore.
    return " " * line.startswith("_") + line.replace("$", r"\$")


def legend(ax: Axes, columns: int = 1, room: float = 0.0) -> None:
    """Add a legend, after raising the top of the frame by the share `room` of its height."""
    if room:
        ax.update_datalim([(ax.dataLim.x0, ax.dataLim.y1 + room * ax.dataLim.height)])
        ax.autoscale_view()
    place: Any = "upper center" if columns > 1 else "best"
    ax.legend(loc=place, ncols=columns, fontsize="small", columnspacing=0.8, handletextpad=0.4)
