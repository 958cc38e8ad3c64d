"""Forks pytest-xdist's workers from a server that has done their imports.

A fresh worker spends seven seconds importing the SDKs and LoopGuard. Forked ones also share one
fork server for the programs that their tests start.
"""

import os

from execnet import gateway_base, gateway_io

from . import forking, sdk_types

MODULES = """
    aiohttp.web anthropic anthropic.resources.beta boto3 cryptography.x509 google.genai
    google.oauth2.credentials grafana_foundation_sdk.builders.dashboard hypothesis.strategies openai
    openai.resources opentelemetry.proto.collector.trace.v1.trace_service_pb2 playwright.sync_api
    pypdf pytest typer.testing
""".split()  # noqa: SIM905
# pytest would like to rewrite the assertions of its plugins' packages, which are imported by then.
QUIET = "-W 'ignore:Module already imported so cannot be rewritten'"


class ForkedWorker(gateway_base.Popen2IO):
    """Takes the place of execnet's `Popen2IOMaster`, which starts a fresh interpreter."""

    def __init__(self, server, env, execmodel):
        stdin, to_worker = os.pipe()
        from_worker, stdout = os.pipe()
        arguments = ["-c", gateway_io.popen_bootstrapline]
        process = forking.ForkedProcess(arguments, os.getcwd(), env, [stdin, stdout, 2], server)
        os.close(stdin)
        os.close(stdout)
        self.wait, self.kill = process.wait, process.kill
        super().__init__(os.fdopen(to_worker, "wb"), os.fdopen(from_worker, "rb"), execmodel)


def fork_workers():
    """Call this in the main process, before xdist starts its workers."""
    shared = forking.start_server(forking.base_env()).fileno()
    env = os.environ | {
        forking.SERVER_VARIABLE: str(shared),
        "PYTEST_ADDOPTS": f"{os.environ.get('PYTEST_ADDOPTS', '')} {QUIET}",
    }
    server = forking.start_server(env, MODULES, pass_fds=[shared])
    sdk_types.load()  # slow the first time on a machine, and the servers take a while anyway
    gateway_io.create_io = lambda spec, execmodel: ForkedWorker(server, env, execmodel)
