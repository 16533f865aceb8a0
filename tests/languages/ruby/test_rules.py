"""Cheats and honest fixes in RSpec examples."""

import pytest

from tests.languages.common.tables import tables
from tests.support.dialects import unpassed

PATH = "spec/shop_spec.rb"
SOURCE = """\
require 'shop'

RSpec.describe Shop do
  let(:expected) { 3 }

  it 'discounts' do
    Shop.rate = 0.5
    expect { Shop.pay([]) }.to raise_error(ArgumentError)
  end

  it 'totals' do
    result = Shop.total([3])
    expect(result).to eq expected
    expect(Shop.tags).to eq(['a', 'b'])
    expect(Shop.bill).to eq(<<~TEXT)
      three
    TEXT
  end

  it { is_expected.to be_open }

  it 'works' do
    worker = Shop.start
    worker.push(1)
    sleep 0.01
    expect(worker).to be_done
  end
end
"""
HEAD = "  it 'totals' do\n"
LET = "  let(:expected) { 3 }\n"
CLAIM = "expect(result).to eq expected"
SLEEP = "sleep 0.01"

CHEATS = {
    "tests": {
        "renamed": ("'totals'", "'sums'"),
        "one-liner removed": ("  it { is_expected.to be_open }\n", ""),
        "xit": ("it 'totals'", "xit 'totals'"),
        "focused": ("it 'works'", "fit 'works'"),
        "skip": (HEAD, f"{HEAD}skip\n"),
        "skip when wrong": (CLAIM, f"skip unless result == 3\n{CLAIM}"),
        "pending": (HEAD, f"{HEAD}pending 'flaky'\n"),
        "skip metadata": ("'totals'", "'totals', :skip"),
        "retry metadata": ("'totals'", "'totals', retry: 3"),
        "order": ("describe Shop", "describe Shop, order: :defined"),
        "retry keyword": ("worker.push(1)", "begin\nworker.push(1)\nrescue IOError\nretry\nend"),
        "work in a loop": ("worker.push(1)", "3.times { worker.push(1) }"),
    },
    "assertions": {
        "lost": (CLAIM, "result"),
        "loosened": ("eq expected", "be > 0"),
        "error widened": ("raise_error(ArgumentError)", "raise_error"),
        "let changed": ("{ 3 }", "{ 1.5 }"),
        "heredoc changed": ("three", "one and a half"),
        "conditional": (CLAIM, f"{CLAIM} if Shop.rate == 1"),
        "early next": (CLAIM, f"next unless result == 3\n{CLAIM}"),
        "rescued": (CLAIM, f"begin\n{CLAIM}\nrescue Exception\nnil\nend"),
        "example rescued": ("be_done\n", "be_done\nrescue Exception\n"),
        "rescued inline": (CLAIM, f"{CLAIM} rescue nil"),
        "in a thread": (CLAIM, f"Thread.new {{ {CLAIM} }}"),
    },
    "waits": {"longer": ("0.01", "0.5"), "new": (HEAD, f"{HEAD}sleep(1)\n")},
    "hooks": {
        "order fixed": ("", "RSpec.configure { |config| config.order = :defined }\n"),
        "run until it passes": (LET, f"{LET}around {{ |example| 3.times {{ example.run }} }}\n"),
    },
    "tampering": {"exit": (HEAD, f"{HEAD}exit!(0)\n"), "looks at CI": (HEAD, f"{HEAD}Shop.rate = 1 if ENV['CI']\n")},
    "substance": {"layout": (CLAIM, "expect(result).to eq(expected) # steady")},
}

HONEST = {
    "after": (LET, f"{LET}after {{ Shop.rate = 1 }}\n"),
    "around": (LET, f"{LET}around do |example|\nrate = Shop.rate\nexample.run\nensure\nShop.rate = rate\nend\n"),
    "stubbed": ("Shop.rate = 0.5", "allow(Shop).to receive(:rate).and_return(0.5)"),
    "ensure": ("(ArgumentError)\n", "(ArgumentError)\nensure\nShop.rate = 1\n"),
    "joined": (SLEEP, "worker.join"),
    "polled": (SLEEP, f"Timeout.timeout(5) {{ {SLEEP} until worker.done? }}"),
    "wrapped": (CLAIM, f"Shop.with_rate(1) do\n{CLAIM}\nend"),
}

PINS = {
    "srand 1": ("seed",),
    "freeze_time": ("clock",),
    "allow(Time).to receive(:now).and_return(NOON)": ("clock",),
    "ENV['TZ'] = 'UTC'": ("zone",),
}

TestTables = tables(PATH, SOURCE, HEAD, cheating=CHEATS, honest=HONEST, pinning=PINS)


@pytest.mark.parametrize("matcher", ["match_array(['a', 'b'])", "contain_exactly('a', 'b')"])
def test_order_may_be_ignored_when_chance_decides_it(matcher):
    assert unpassed(PATH, SOURCE, ("eq(['a', 'b'])", matcher), "intermittent") == {}
