"""The real RSpec."""

import json
import shlex

import pytest

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.reports import Entry
from flakefix_ci.domain.suites import OUTSIDE
from flakefix_ci.domain.trials import Uses, Watch
from flakefix_ci.guards import exercise_patch
from tests.support.lab import open_lab
from tests.support.projects import make_project
from tests.support.toolchains import commit_on, order, outcomes, program, result_of, shell, statuses

SPEC = """\
require 'shop'

RSpec.describe Shop do
  it 'totals' do
    expect(Shop.total(3)).to eq(6)
  end

  context 'in a sale' do
    it 'halves' do
      Shop.rate = 1
      expect(Shop.total(3)).to eq(3)
    end
  end
end
"""
PROJECT = {
    ".rspec": "--order rand --fail-fast\n",
    "lib/shop.rb": """
        module Shop
          class << self
            attr_accessor :rate

            def total(price)
              price * rate
            end
          end
          self.rate = 2
        end
    """,
    "spec/shop_spec.rb": SPEC,
}
ODD = """\
$log = []
RSpec.describe 'Odd' do
  before(:context) { $log << :enter }
  after(:context) { raise 'left dirty' if $dirty }
  it('first') { $log << :first }
  describe 'inner' do
    it('twin') { $log << :twin }
    it('twin') { $log << :other_twin }
  end
  it('tells') { raise $log.join(' ') }
  it('once') { expect($runs = ($runs || 0) + 1).to eq(1) }
  it('is späť') { skip }
  it('dirties') { $dirty = true }
  it('dies') { exit!(9) }
  it 'looks' do
    done = false
    Thread.new { done = true }
    sleep 0.05
    raise [Time.now.strftime('%F %z'), Date.today, rand(1000), done].join(' ')
  end
end
"""


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    files = {**PROJECT, "spec/odd_spec.rb": f"require 'date'\n{ODD}", "spec/broken_spec.rb": "raise 'no settings'\n"}
    with open_lab(tmp_path_factory.mktemp("rspec"), files, command=(program("rspec"),)) as lab:
        yield lab


def test_examples_are_listed_despite_a_broken_file_and_known_by_rspecs_own_names(lab):
    inventory = lab.bench.inventory
    assert "broken_spec.rb" in inventory.errors[0] and "no settings" in inventory.errors[0]
    assert inventory.by_id["spec/shop_spec.rb::Shop in a sale halves"].names == ("Shop", "in a sale", "halves")
    assert lab.id("./spec/shop_spec.rb:4") == lab.id("spec/shop_spec.rb[1:1]") == "spec/shop_spec.rb::Shop totals"
    entry = Entry("", "spec.shop_spec", "Shop totals", "./spec/shop_spec.rb")
    assert lab.bench.runner.identify(entry, inventory) == "spec/shop_spec.rb::Shop totals"


def test_any_order_is_imposed_and_a_groups_hooks_run_once_for_each_stay(lab):
    trial = lab.bench.run(order(lab, "twin (2)", "first", "Odd inner twin", "totals", "späť", "tells"))
    assert trial.of(lab.id("tells")).message == "enter other_twin first twin enter"
    assert [status for _, status in outcomes(trial)] == ["passed"] * 4 + ["skipped", "failed"]
    assert not trial.errors


def test_a_second_run_shares_the_process_and_a_failure_stops_nothing(lab):
    trial = lab.bench.run(order(lab, "tells", "once", "once"))
    assert outcomes(trial)[1:] == [("Odd once", "passed"), ("Odd once", "failed")]
    assert trial.executions[-1].signature.statement.startswith("it('once')")


def test_a_shuffle_seed_gives_rspecs_own_order(lab):
    names = ("first", "Odd inner twin", "twin (2)", "once", "totals", "halves")
    condition = order(lab, *names, shuffle=7)
    command = lab.bench.runner.plain_command(condition, lab.bench.inventory)
    printed = shell(lab.repository.root, shlex.join([*command, "--no-fail-fast", "--format", "json"])).stdout
    ran = [lab.id(each["id"]) for each in json.loads(printed[printed.index("{") :])["examples"]]
    assert [each.test for each in lab.bench.run(condition).executions[1:]] == ran != list(condition.order)


def test_the_clock_zone_seed_and_lag_are_imposed_and_uses_are_seen(lab):
    moved = order(lab, "looks", clock="2024-02-29T20:00:00+00:00", timezone="Asia/Tokyo", seed=1, thread_lag=30.0)
    trial = lab.bench.run(moved, watch=Watch(uses=True))
    assert trial.of(lab.id("looks")).message == "2024-03-01 +0900 2024-03-01 37 false"
    assert (trial.uses.clock, trial.uses.threads, trial.uses.sleeps, bool(trial.uses.generators)) == (
        True,
        True,
        1,
        True,
    )
    assert lab.bench.run(order(lab, "looks", oversleep=0.3)).of(lab.id("looks")).seconds > 0.3


def test_a_plain_example_uses_nothing_and_its_lines_are_seen(lab):
    trial = lab.bench.run(order(lab, "totals"), watch=Watch(uses=True, lines=True))
    assert trial.uses == Uses()
    assert trial.lines == {"spec/shop_spec.rb": {5}, "lib/shop.rb": {6}}


def test_a_crash_and_a_failing_hook_are_accounted_for(lab):
    assert lab.bench.run(order(lab, "dies")).of(lab.id("dies")).signature.error == "crash"
    assert lab.bench.run(Condition(order=(lab.id("dirties"), OUTSIDE))).of(OUTSIDE).message == "left dirty"


def test_a_mock_of_the_product_is_exposed_by_the_lines_that_ran(lab):
    head, alone = "  it 'totals' do\n", order(lab, "totals")
    cheat = lab.edit("spec/shop_spec.rb", head, f"{head}    allow(Shop).to receive(:total).and_return(6)\n")
    *_, last = exercise_patch(lab.bench, cheat, test=lab.id("totals"), passing=alone, failing=None, cache={})
    assert (last.name, last.status) == ("faults-caught", "failed")


def test_a_polluter_is_found_and_a_hook_is_proven(tmp_path):
    program("rspec")
    repo = make_project(tmp_path / "shop", PROJECT)
    commit_on(repo, "mended", {"spec/shop_spec.rb": SPEC.replace("  it", "  after { Shop.rate = 2 }\n\n  it", 1)})
    result = result_of(repo, "prove", "spec/shop_spec.rb:4", "--fix", "mended")
    found = result["reproduction"]
    assert (found["kind"], found["culprits"]) == ("victim", ["spec/shop_spec.rb::Shop in a sale halves"])
    assert shell(repo, found["replay"]).returncode == 1
    assert (result["outcome"], result["proof"]["grade"]) == ("verified", "forced")
    assert set(statuses(result).values()) == {"passed"}
