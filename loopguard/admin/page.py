"""Serves the live page: the files in `static/`, as they are."""

from pathlib import Path

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import BaseRoute, Route

_FOLDER = Path(__file__).with_name("static")
# Not guessed: some systems call a script text/plain, which a browser will not run as a module.
_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}


def routes() -> list[BaseRoute]:
    files = {path.name: path for path in _FOLDER.iterdir() if path.suffix in _TYPES}

    async def serve(request: Request) -> Response:
        path = files.get(request.path_params.get("name", "index.html"))
        if path is None:
            raise HTTPException(404)
        return FileResponse(path, media_type=_TYPES[path.suffix])

    return [Route("/", serve), Route("/static/{name}", serve)]
