"""Routes for the admin port's users."""

from loopguard.admin.context import Context, Label, NoParams, RequestBody, WriteContext
from loopguard.admin.errors import bad_input
from loopguard.config.settings import Role
from loopguard.errors import NotFound, NotPossible
from loopguard.sessions import views
from loopguard.sessions.views import View
from loopguard.store import users
from loopguard.store.records import User
from loopguard.text import clean

# Whoever has the admin token.
ADMIN = User("", "An admin", "admin")
_NO_SUCH_USER = "There is no such user. See: loopguard users list"


class NewUser(RequestBody):
    name: Label
    role: Role
    team: Label | None = None


def me(context: Context, _: NoParams) -> View:
    return _view(context.user)


def list_users(context: Context, _: NoParams) -> list[View]:
    return [_view(user) for user in users.stored(context.connection)]


def create(context: WriteContext, body: NewUser) -> View:
    """The only reply that holds the user's token."""
    if not body.name:
        raise bad_input({"name": "must not be empty"})
    team = context.team_named(body.team)
    if body.name.casefold() == ADMIN.name.casefold() or users.named(context.connection, body.name):
        raise NotPossible(f"The name {body.name} is taken. To change a user, remove them first.")
    user, token = users.add(context.connection, body.name, body.role, team)
    outcome = f"Added {user.name} as {user.role}{f' of the team {team}' if team else ''}."
    return _view(user) | {"token": token, "outcome": outcome}


def remove(context: WriteContext, _: NoParams, name: str) -> View:
    user = users.named(context.connection, clean(name))
    if user is None:
        raise NotFound(_NO_SUCH_USER)
    context.changes(user.team, _NO_SUCH_USER)
    users.remove(context.connection, user)
    return _view(user) | {"outcome": f"Removed {user.name}, who is signed out everywhere."}


def _view(user: User) -> View:
    return {
        "name": user.name,
        "role": user.role,
        "team": user.team or None,
        "created_at": views.moment(user.created_at),
    }
