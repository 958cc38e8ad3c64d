"""Writes the dashboards. Run `python grafana/generate.py` after an edit, and commit both."""

import json
from pathlib import Path

from grafana_foundation_sdk.builders import (
    bargauge,
    common,
    dashboard,
    prometheus,
    stat,
    timeseries,
)
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common as look
from grafana_foundation_sdk.models import dashboard as model

FOLDER = Path(__file__).with_name("dashboards")
SOURCE = model.DataSourceRef(type_val="prometheus", uid="${datasource}")
TEAM = 'team=~"$team"'
USD = "currencyUSD"


def growth(counter, by="", where="", over="$__rate_interval", function="rate"):
    series = f"loopguard_{counter}_total" + (f"{{{where}}}" if where else "")
    return f"sum{f' by ({by})' if by else ''} ({function}({series}[{over}]))"


def total(counter, by="", where=""):
    return growth(counter, by, where, "$__range", "increase")


def per_minute(counter, by, where=""):
    return f"60 * {growth(counter, by, where)}"


def spend(summed, by=""):
    """What was charged, less what came back when usage replaced an estimate."""
    return f"({summed('spend_usd', by, TEAM)} - {summed('spend_returned_usd', by, TEAM)})"


def budget(figure):
    # One replica reports these. Two may for a moment, when it changes.
    return f'max by (budget) (loopguard_budget_{figure}{{team=~"$team|"}})'


def query(expression, legend=""):
    return prometheus.Dataquery().expr(expression).legend_format(legend)


def percentiles(histogram):
    buckets = (
        f"sum by (le, upstream) (rate(loopguard_{histogram}_seconds_bucket[$__rate_interval]))"
    )
    return [
        query(f"histogram_quantile({p / 100}, {buckets})", f"{{{{upstream}}}} p{p}")
        for p in (50, 99)
    ]


def colours(*steps):
    """Blue, and from each value on, its colour."""
    marks = [model.Threshold(value, colour) for value, colour in ((None, "blue"), *steps)]
    return dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(marks)


def panel(builder, title, unit, width, height, queries):
    builder.title(title).unit(unit).span(width).height(height).datasource(SOURCE)
    for each, name in zip(queries, "ABCDEF", strict=False):
        builder.with_target(each.ref_id(name))
    return builder


def latest():
    return common.ReduceDataOptions().calcs(["lastNotNull"])


def figure(title, expression, unit="short", *steps):
    builder = stat.Panel().reduce_options(latest()).thresholds(colours(*steps)).no_value("0")
    builder.graph_mode(look.BigValueGraphMode.NONE).decimals(0 if unit == "short" else 2)
    return panel(builder, title, unit, 4, 4, [query(expression).instant()])


def bars(title, unit, queries, *steps, width=8):
    builder = bargauge.Panel().reduce_options(latest()).thresholds(colours(*steps)).min(0)
    builder.orientation(look.VizOrientation.HORIZONTAL).display_mode(look.BarGaugeDisplayMode.BASIC)
    if unit == "percentunit":
        builder.max(1)
    return panel(builder, title, unit, width, 8, [each.instant() for each in queries])


def chart(title, unit, *queries, stacked=True, width=12):
    legend = common.VizLegendOptions().show_legend(True).placement(look.LegendPlacement.BOTTOM)
    builder = timeseries.Panel().min(0).legend(legend.display_mode(look.LegendDisplayMode.LIST))
    if stacked:
        builder.fill_opacity(25).stacking(common.StackingConfig().mode(look.StackingMode.NORMAL))
    return panel(builder, title, unit, width, 8, [each.range() for each in queries])


def board(uid, title, rows):
    others = dashboard.DashboardLink("LoopGuard").type(model.DashboardLinkType.DASHBOARDS)
    teams = (
        dashboard.QueryVariable("team")
        .label("Team")
        .datasource(SOURCE)
        .query("label_values(loopguard_calls_total, team)")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .current(model.VariableOption(selected=True, text="All", value="$__all"))
        .multi(True)
        .include_all(True)
        .all_value(".*")
    )
    builder = (
        dashboard.Dashboard(title)
        .uid(uid)
        .tags(["loopguard"])
        .time("now-24h", "now")
        .refresh("1m")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .link(others.tags(["loopguard"]).keep_time(True).include_vars(True))
        .with_variable(
            dashboard.DatasourceVariable("datasource").label("Source").type("prometheus")
        )
        .with_variable(teams)
    )
    number = 0
    for heading, panels in rows.items():
        builder.with_row(dashboard.Row(heading).id(number := number + 1))
        for each in panels:
            builder.with_panel(each.id(number := number + 1))
    return builder.build()


def spend_and_budgets():
    def used(unit):
        return f"{budget('spent_' + unit)} / ({budget('limit_' + unit)} > 0)"

    cached = total("tokens", where=f'{TEAM},kind="cache_read"')
    read = total("tokens", where=f'{TEAM},kind!="output"')
    left = f"{budget('limit_usd')} - {budget('spent_usd')} - {budget('held_usd')}"
    rows = {
        "In this time": [
            figure("Spent", spend(total), USD),
            figure("Now, per hour", f"3600 * {spend(growth)}", USD),
            figure("Calls", total("calls", where=TEAM)),
            figure("Input read from cache", f"{cached} / ({read} > 0)", "percentunit"),
            figure("Estimated calls, all teams", total("estimated_calls"), "short", (1, "orange")),
            figure("Unpriced calls, all teams", total("unpriced_calls"), "short", (1, "orange")),
        ],
        "Budgets": [
            bars(
                "Used in this period",
                "percentunit",
                [query(used("usd"), "{{budget}}"), query(used("tokens"), "{{budget}} (tokens)")],
                (0.8, "orange"),
                (0.95, "red"),
            ),
            chart("Left", USD, query(left, "{{budget}}"), stacked=False, width=8),
            chart(
                "Held by calls in flight",
                USD,
                query(budget("held_usd"), "{{budget}}"),
                stacked=False,
                width=8,
            ),
        ],
        "Where it goes": [
            *(
                chart(
                    f"Per hour, by {by}", USD, query(f"3600 * {spend(growth, by)}", f"{{{{{by}}}}}")
                )
                for by in ("team", "model")
            ),
            *(
                bars(f"Top {by}s", USD, [query(f"topk(10, {spend(total, by)})", f"{{{{{by}}}}}")])
                for by in ("team", "model")
            ),
            chart(
                "Tokens per minute",
                "short",
                query(per_minute("tokens", "kind", TEAM), "{{kind}}"),
                width=8,
            ),
        ],
    }
    return board("loopguard-spend", "LoopGuard: spend and budgets", rows)


def loops_and_health():
    def counts(title, counter, by, legend):
        return bars(title, "short", [query(f"round({total(counter, by)}) > 0", legend)])

    waiting = (1, "orange")
    queued = "sum by (upstream) (rate(loopguard_wait_seconds_sum[$__rate_interval]))"
    rows = {
        "Now, all teams": [
            figure("Active sessions", "max(loopguard_active_sessions)"),
            figure("Calls in flight", "max(loopguard_calls_in_flight)"),
            figure("Paused sessions", "max(loopguard_paused_sessions)", "short", waiting),
            figure("Pending approvals", "max(loopguard_pending_approvals)", "short", waiting),
            figure("Loops stopped", total("loops", where='action="stop"'), "short", waiting),
            figure(
                "Replicas with no database", "sum(1 - loopguard_database_up)", "short", (1, "red")
            ),
        ],
        "Trouble, all teams": [
            figure(
                "Upstreams in an outage",
                "sum(max by (upstream) (loopguard_upstream_down))",
                "short",
                (1, "red"),
            ),
            figure(
                "Replicas on an old config", "sum(1 - loopguard_config_ok)", "short", (1, "red")
            ),
            figure(
                "Failed config reloads",
                total("config_reloads", where='result="failed"'),
                "short",
                waiting,
            ),
            figure("Estimated spend", total("estimated_spend_usd"), USD, (1, "orange")),
            figure("Output limits lowered", total("interventions", where='action="lowered"')),
            figure(
                "Replies cut short", total("interventions", where='action="cut"'), "short", waiting
            ),
            chart("Calls waiting for room", "short", query(queued, "{{upstream}}")),
            chart(
                "Estimated spend per hour",
                USD,
                query(f"3600 * {growth('estimated_spend_usd', 'cause')}", "{{cause}}"),
            ),
        ],
        "Loops and interventions, all teams": [
            counts("Loops", "loops", "detector, action", "{{detector}}: {{action}}"),
            counts("Interventions", "interventions", "action, reason", "{{action}}: {{reason}}"),
            counts("Gates", "gates", "gate, result", "{{gate}} {{result}}"),
            chart("Loops per minute", "short", query(per_minute("loops", "action"), "{{action}}")),
            chart(
                "Refusals per minute",
                "short",
                query(per_minute("refusals", "reason"), "{{reason}}"),
            ),
        ],
        "Health": [
            chart(
                "Calls per minute",
                "short",
                query(per_minute("calls", "outcome", TEAM), "{{outcome}}"),
            ),
            chart(
                "Memory",
                "bytes",
                query("loopguard_process_resident_memory_bytes", "{{instance}}"),
                stacked=False,
            ),
            *(
                chart(title, "s", *percentiles(histogram), stacked=False, width=8)
                for title, histogram in (
                    ("Time to the first chunk", "first_chunk"),
                    ("Provider's latency", "provider_latency"),
                    ("LoopGuard's overhead", "overhead"),
                )
            ),
        ],
    }
    return board("loopguard-loops", "LoopGuard: loops and health", rows)


def files():
    boards = {"spend.json": spend_and_budgets(), "loops.json": loops_and_health()}
    return {
        FOLDER / name: json.dumps(built, cls=JSONEncoder, indent=2, sort_keys=True) + "\n"
        for name, built in boards.items()
    }


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text)
