"""What a command leaves behind."""

import subprocess
import sys

from tests.support.proxy import scratch_env


def test_the_ledger_is_whole_in_one_file_so_that_a_copy_is_a_backup(tmp_path):
    command = [sys.executable, "-m", "loopguard", "status"]  # a forked one would exit another way
    subprocess.run(command, env=scratch_env(tmp_path), cwd=tmp_path, check=True)
    assert [path.name for path in tmp_path.rglob("*.db*")] == ["loopguard.db"]
