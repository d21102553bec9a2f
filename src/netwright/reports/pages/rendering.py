"""Fill a page's template, with Matplotlib figures as images inside it.

Users' text is escaped, and the page's policy lets it load nothing.
"""

from base64 import b64encode
from contextlib import AbstractContextManager
from dataclasses import dataclass
from hashlib import sha256
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from netwright.network.summary import shown
from netwright.reports.figures import figure_bytes
from netwright.rigor.decimals import rounded_up

_PACKAGE = "netwright.reports.pages"


def rendered(template: str, *, script: str | None = None, **context: object) -> str:
    """`script` names the one script that the page may run."""
    environment = Environment(
        loader=PackageLoader(_PACKAGE),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"shown": shown, "rounded_up": rounded_up, "grouped": "{:,}".format}
    style, code = _text("page.css"), _text(script) if script else ""
    policy = "default-src 'none'; base-uri 'none'; form-action 'none'; img-src data:"
    policy += f"; style-src {_digest(style)}" + f"; script-src {_digest(code)}" * bool(code)
    return environment.get_template(template).render(context, style=style, code=code, policy=policy)


def _text(name: str) -> str:
    return (files(_PACKAGE) / "templates" / name).read_text("utf-8")


def _digest(text: str) -> str:
    return f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'"


@dataclass(frozen=True)
class Chart:
    source: str  # a data URL
    description: str  # for a reader who cannot see it


def house_style() -> AbstractContextManager[None]:
    """Whatever the user's own settings are. A `$` in a name stays a dollar sign."""
    return style.context(
        [
            "default",
            {
                "axes.spines.right": False,
                "axes.spines.top": False,
                "axes.titlesize": "medium",
                "axes.formatter.limits": (-3, 5),
                "legend.columnspacing": 1.2,
                "legend.fontsize": "small",
                "svg.fonttype": "none",  # the browser has fonts for every script
            },
        ]
    )


def new_axes() -> Axes:
    """Small enough for its text to be read on a phone."""
    return Figure((4.6, 3.5), layout="constrained").add_subplot()


def chart(axes: Axes, description: str) -> Chart:
    """The legend goes below, where it hides nothing."""
    assert isinstance(axes.figure, Figure)
    if legend := axes.get_legend():
        legend.remove()
        columns = 3 if len(legend.get_texts()) == 3 else 2
        axes.figure.legend(loc="outside lower center", ncols=columns, frameon=False)
    image = b64encode(figure_bytes(axes.figure, "svg")).decode()
    return Chart(f"data:image/svg+xml;base64,{image}", description)
