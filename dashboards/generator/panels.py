"""The few kinds of panel that the dashboards are made of, and the frame around them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from string import ascii_uppercase
from typing import Any

from grafana_foundation_sdk.builders import common as styles
from grafana_foundation_sdk.builders import dashboard, prometheus, stat, table, timeseries
from grafana_foundation_sdk.models import common
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from .promql import scoped

DATASOURCE = common.DataSourceRef(type_val="prometheus", uid="${datasource}")
TOKENS = "locale"  # 32,768 and not 32.8 K

Steps = Mapping[float, str]
Properties = Mapping[str, Any]

ANY_IS_RED: Steps = {0: "green", 1: "red"}
ANY_IS_ORANGE: Steps = {0: "green", 1: "orange"}
NONE_IS_RED: Steps = {0: "red", 1: "green"}
UNSTACKED: Properties = {"custom.stacking": {"mode": "none"}, "custom.fillOpacity": 0}
DASHED: Properties = {**UNSTACKED, "custom.lineStyle": {"fill": "dash", "dash": [10, 10]}}


@dataclass(frozen=True)
class Series:
    legend: str
    expression: str
    style: Properties = field(default_factory=dict)


@dataclass(frozen=True)
class Column:
    title: str
    expression: str
    unit: str = "none"
    steps: Steps = field(default_factory=dict)
    style: Properties = field(default_factory=dict)


def color(name: str) -> Properties:
    return {"color": {"mode": "fixed", "fixedColor": name}}


def properties(style: Properties) -> list[model.DynamicConfigValue]:
    return [model.DynamicConfigValue(name, value) for name, value in style.items()]


def thresholds(steps: Steps) -> dashboard.ThresholdsConfig:
    """The base colour is neutral, because it is also the colour of a value that is missing."""
    colors = [model.Threshold(None, "text"), *(model.Threshold(*step) for step in steps.items())]
    return dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(colors)


def transformation(name: str, **options: Any) -> model.DataTransformerConfig:
    return model.DataTransformerConfig(name, options=options)


def query(expression: str, reference: str = "A", *, whole_server: bool = False) -> prometheus.Dataquery:
    """`whole_server` ignores the choice of models, for a total that would be wrong without the others."""
    text = scoped(expression, whole_server=whole_server)
    return prometheus.Dataquery().datasource(DATASOURCE).ref_id(reference).expr(text)


def rows(expression: str, reference: str = "A", *, whole_server: bool = False) -> prometheus.Dataquery:
    return query(expression, reference, whole_server=whole_server).instant().format(PromQueryFormat.TABLE)


def legend() -> styles.VizLegendOptions:
    return styles.VizLegendOptions().show_legend(True).placement(common.LegendPlacement.BOTTOM)


def tooltip() -> styles.VizTooltipOptions:
    return styles.VizTooltipOptions().mode(common.TooltipDisplayMode.MULTI).sort(common.SortOrder.DESCENDING)


def figure(
    title: str, description: str, expression: str, unit: str, steps: Steps, *, whole_server: bool = False
) -> stat.Panel:
    return (
        stat.Panel()
        .title(title)
        .description(description)
        .datasource(DATASOURCE)
        .with_target(query(expression, whole_server=whole_server).instant())
        .unit(unit)
        .no_value("unknown")
        .thresholds(thresholds(steps))
        .color_scheme(dashboard.FieldColor().mode(model.FieldColorModeId.THRESHOLDS))
        .graph_mode(common.BigValueGraphMode.NONE)
        .reduce_options(styles.ReduceDataOptions().calcs(["lastNotNull"]))
        .span(4)
        .height(4)
    )


def graph(
    title: str, description: str, unit: str, *series: Series, whole_server: bool = False
) -> timeseries.Panel:
    panel = (
        timeseries.Panel()
        .title(title)
        .description(description)
        .datasource(DATASOURCE)
        .unit(unit)
        .min(0)
        .legend(legend())
        .tooltip(tooltip())
        .fill_opacity(10)
        .axis_width(80)  # the same everywhere, so that the time axes of stacked panels line up
        .span(12)
        .height(8)
    )
    for reference, line in zip(ascii_uppercase, series, strict=False):
        target = query(line.expression, reference, whole_server=whole_server)
        panel.with_target(target.range().legend_format(line.legend))
        if line.style:
            panel.override_by_query(reference, properties(line.style))
    return panel


def stacked(panel: timeseries.Panel) -> timeseries.Panel:
    return panel.stacking(styles.StackingConfig().mode(common.StackingMode.NORMAL)).fill_opacity(60)


def listing(
    title: str, description: str, cells: Sequence[Column | tuple[str, str]], *, whole_server: bool = False
) -> table.Panel:
    """A table whose columns are queries, or (label, title) pairs that name a label of those queries."""
    panel = table.Panel().title(title).description(description).datasource(DATASOURCE).unit("none").span(24)
    references = iter(ascii_uppercase)
    titles = {}
    # Grafana names the values after their query only where there are several.
    several = sum(isinstance(cell, Column) for cell in cells) > 1
    for cell in cells:
        if not isinstance(cell, Column):
            titles[cell[0]] = cell[1]
            continue
        reference = next(references)
        titles[f"Value #{reference}" if several else "Value"] = cell.title
        style: dict[str, Any] = {"unit": cell.unit}
        if cell.steps:
            style["thresholds"] = thresholds(cell.steps).build()
            style["custom.cellOptions"] = {"type": "color-text"}
        panel.with_target(rows(cell.expression, reference, whole_server=whole_server))
        panel.override_by_name(cell.title, properties({**style, **cell.style}))
    organize = transformation(
        "organize",
        excludeByName={name: True for name in ("Time", "job") if name not in titles},
        indexByName={name: index for index, name in enumerate(titles)},
        renameByName=titles,
    )
    return panel.transformations([transformation("merge"), organize]).min_width(90)


def firing_alerts() -> table.Panel:
    since = """
        1000 * min by (job, instance, alertname, severity, model) (
        ALERTS_FOR_STATE and ignoring (alertstate) ALERTS{alertname=~"Ollama.+", alertstate="firing"})
    """
    panel = listing(
        "Firing alerts",
        "For every model of these servers, silenced or not. Needs the alert rules in this Prometheus.",
        [
            ("severity", "Severity"),
            ("alertname", "Alert"),
            ("instance", "Server"),
            ("model", "Model"),
            Column("Since", since, "dateTimeFromNow"),
        ],
    )
    panel.with_transformation(transformation("sortBy", sort=[{"field": "Severity"}]))
    return panel.height(5)


def _label_variable(name: str, source: str) -> dashboard.QueryVariable:
    return (
        dashboard.QueryVariable(name)
        .label(name.capitalize())
        .datasource(DATASOURCE)
        .query(f"label_values({source}, {name})")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
        .multi(True)
        .include_all(True)
        .all_value(".+")
        .current(model.VariableOption(text="All", value="$__all"))
    )


def model_variable() -> dashboard.QueryVariable:
    return _label_variable("model", 'ollama_model_disk_bytes{job=~"$job", instance=~"$instance"}')


def board(uid: str, title: str, description: str) -> dashboard.Dashboard:
    others = (
        dashboard.DashboardLink("Ollama").type(model.DashboardLinkType.DASHBOARDS).tags(["ollama-exporter"])
    )
    return (
        dashboard.Dashboard(f"Ollama / {title}")
        .uid(uid)
        .description(description)
        .tags(["ollama-exporter"])
        .readonly()
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .time("now-6h", "now")
        .refresh("1m")
        .link(others.include_vars(True).keep_time(True))
        .with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
        .with_variable(_label_variable("job", "ollama_up"))
        .with_variable(_label_variable("instance", 'ollama_up{job=~"$job"}'))
    )
