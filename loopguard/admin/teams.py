"""Routes for the limits that all of a team's calls share."""

from pydantic import TypeAdapter

from loopguard.admin.context import Context, Label, NoParams, WriteContext
from loopguard.admin.errors import bad_input
from loopguard.errors import NotPossible
from loopguard.sessions.views import View
from loopguard.spend.limits import Limits, LimitSettings
from loopguard.store import settings as stored_settings


def list_teams(context: Context, _: NoParams) -> list[View]:
    """Every team that has a key or limits."""
    limited = context.stored.team_limits(context.settings)
    teams = {name: limits.owner for name, limits in limited.items()}
    teams |= {key.team.casefold(): key.team for key in context.keys}
    return [
        _view(context, team, limited.get(name, Limits("team", team)))
        for name, team in sorted(teams.items())
        if context.may_see(team)
    ]


def set_limits(context: WriteContext, body: LimitSettings, name: str) -> View:
    """Replace a team's limits. An empty body removes them."""
    if not name.strip():
        raise bad_input({"name": "must not be empty"})
    team = context.team_named(TypeAdapter(Label).validate_python(name))
    if _is_in_file(context, team):
        raise NotPossible(f"The limits of the team {team} are in the config file: edit them there.")
    if body.has_limits:
        stored_settings.put(context.connection, "team", team, body)
    else:
        stored_settings.delete(context.connection, "team", team)
    outcome = f"The team {team} has {'its new' if body.has_limits else 'no'} limits."
    return _view(context, team, body.for_team(team)) | {"outcome": outcome}


def limits_view(limits: Limits) -> View:
    return {
        "models": list(limits.models),
        "rpm": limits.rpm or None,
        "max_parallel": limits.max_parallel or None,
    }


def _is_in_file(context: Context, team: str) -> bool:
    in_file = context.settings.teams.items()
    return any(name.casefold() == team.casefold() and each.has_limits for name, each in in_file)


def _view(context: Context, team: str, limits: Limits) -> View:
    return {"name": team, **limits_view(limits), "read_only": _is_in_file(context, team)}
