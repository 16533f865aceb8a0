"""Trials as forks of the real RSpec and Minitest."""

import os
import signal
import subprocess
import threading
import time
from pathlib import Path

import pytest

from tests.support.lab import open_lab
from tests.support.toolchains import order, outcomes, program
from tests.support.tools import require

HELPER = """
    require 'tmpdir'
    LOADED_BY = Process.pid
    SEEN = []
    File.write('made.txt', 'one two')
    MADE = File.open('made.txt')
    FOLDER = Dir.mktmpdir
    srand(42)

    def tell
      raise [LOADED_BY, SEEN.size, MADE.read, Dir.children(FOLDER).size, rand(1000), 'old'].join(',')
    end

    def pollute
      SEEN << MADE.read(4)
      File.write('made.txt', 'spoilt')
      File.write("#{FOLDER}/left", '')
      File.write(ENV.fetch('NOTES'), spawn('sleep 600'))
      puts 'polluted'
    end

    def hang
      File.write(ENV.fetch('NOTES'), Process.pid)
      sleep
    ensure
      File.write(ENV.fetch('NOTES'), ' cleaned', mode: 'a')
    end

    def die
      exit!(3)
    end
"""
NAMES = ("tell", "pollute", "hang", "die")
SPEC = "require './helper'\nRSpec.describe('It') do\n" + "".join(f"it('{x}') {{ {x} }}\n" for x in NAMES) + "end\n"
TEST = (
    "require 'minitest/autorun'\nrequire './helper'\nclass ItTest < Minitest::Test\n"
    + "".join(f"def test_{x}\n{x}\nend\n" for x in NAMES)
    + "end\n"
)
RAKEFILE = "require 'rake/testtask'\nRake::TestTask.new { |task| task.pattern = 'test/*_test.rb' }\n"
FILES = {"helper.rb": HELPER, "spec/it_spec.rb": SPEC, "test/it_test.rb": TEST, "Rakefile": RAKEFILE}


def lab_for(tmp_path, *words, files=FILES, **settings):
    command = (f"NOTES={tmp_path / 'notes'}", program(words[0]), *words[1:])
    return open_lab(tmp_path, files, command=command, **settings)


def fork(lab, *names, **options):
    tests = (next(each for each in lab.bench.inventory.ids if each.endswith(name)) for name in names)
    return lab.bench.run(order(lab, *tests), **{"fresh": False} | options)


def told(trial):
    return trial.executions[-1].message.split(",")


def is_running(pid):
    return Path(f"/proc/{pid}").exists()


@pytest.mark.parametrize("command", [("rspec",), ("rake", "test")])
def test_each_fork_starts_as_a_fresh_process_would(tmp_path, command):
    with lab_for(tmp_path, *command) as lab:
        first, polluted = fork(lab, "tell"), fork(lab, "pollute", "tell")
        assert not is_running((tmp_path / "notes").read_text())
        assert fork(lab, "die").executions[-1].signature.error == "crash"
        again, fresh = fork(lab, "tell"), fork(lab, "tell", fresh=True)
        assert [each.forked for each in (first, polluted, again, fresh)] == [True, True, True, False]
        assert told(polluted)[1] == "1"
        assert told(first)[:4] == told(again)[:4]
        assert told(first)[1:3] == ["0", "one two"]
        assert "polluted" in polluted.output and "polluted" not in again.output
        assert told(fresh)[0] != told(first)[0]
        if command == ("rspec",):  # Minitest draws a seed of its own
            assert told(fresh)[1:] == told(again)[1:]

        assert told(fork(lab, "tell", patch=lab.edit("helper.rb", "'old'", "'new'")))[-1] == "new"
        assert told(fork(lab, "tell", sealed=True))[0] != told(first)[0]
        assert told(fork(lab, "tell"))[0] == told(first)[0]
    assert not is_running(told(first)[0])


def test_a_fork_that_hangs_or_gets_ctrl_c_cleans_up(tmp_path, monkeypatch):
    monkeypatch.setattr("flakefix_ci.process.TEARDOWN_SECONDS", 2.0)
    notes = tmp_path / "notes"

    def interrupt():
        while not notes.exists():
            time.sleep(0.02)
        os.kill(os.getpid(), signal.SIGINT)

    with lab_for(tmp_path, "rspec") as lab:
        loader = told(fork(lab, "tell"))[0]
        assert fork(lab, "hang", timeout=0.3).executions[-1].signature.error == "hang"
        pid, ending = notes.read_text().split()
        assert (ending, is_running(pid), is_running(loader)) == ("cleaned", False, False)

        notes.unlink()
        loader = told(fork(lab, "tell"))[0]
        threading.Thread(target=interrupt, daemon=True).start()
        with pytest.raises(KeyboardInterrupt):
            fork(lab, "hang")
        pid, ending = notes.read_text().split()
        assert (ending, is_running(pid), is_running(loader)) == ("cleaned", False, False)


@pytest.mark.parametrize(
    "line",
    [
        "Thread.new { sleep }",
        "spawn('sleep 600')",
        "require 'socket'; SERVER = TCPServer.new('127.0.0.1', 0)",
        "MADE.flock(File::LOCK_EX)",
    ],
)
def test_what_forks_would_share_keeps_trials_fresh(tmp_path, line):
    with lab_for(tmp_path, "rspec", files=FILES | {"helper.rb": f"{HELPER}    {line}\n"}) as lab:
        trial = fork(lab, "tell")
    assert (trial.forked, outcomes(trial)) == (False, [("It tell", "failed")])


@pytest.mark.parametrize(("database", "forks"), [("shop.sqlite3", True), (":memory:", False)])
def test_active_record_connects_again(tmp_path, database, forks):
    for gem in ("activerecord", "sqlite3"):
        require(subprocess.run([program("gem"), "list", "-ei", gem], capture_output=True).returncode == 0, gem)
    test = f"""
        require 'minitest/autorun'
        require 'active_record'
        ActiveRecord::Base.establish_connection(adapter: 'sqlite3', database: '{database}')
        ActiveRecord::Base.connection.create_table(:items)
        class Item < ActiveRecord::Base; end
        Minitest.after_run {{ puts 'after the run' }}

        class ItemTest < Minitest::Test
          def test_first
            assert_equal 1, Item.create!.id
          end
        end
    """
    with lab_for(tmp_path, "ruby", "item_test.rb", files={"item_test.rb": test}) as lab:
        for trial in (fork(lab, "first"), fork(lab, "first")):
            assert (trial.forked, outcomes(trial)) == (forks, [("ItemTest#test_first", "passed")])
            assert trial.output.count("after the run") == 1
