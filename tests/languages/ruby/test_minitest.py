"""The real Minitest."""

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.reports import Entry
from tests.support.lab import open_lab
from tests.support.projects import git, make_project
from tests.support.toolchains import order, outcomes, program, result_of

PROJECT = {
    "Rakefile": """
        require 'rake/testtask'
        Rake::TestTask.new { |task| task.pattern = 'test/*_test.rb' }
        task default: :test
    """,
    "lib/shop.rb": """
        module Shop
          RATES = { tax: 2 }

          def self.total(price)
            price * RATES[:tax]
          end
        end
    """,
    "test/shop_test.rb": """
        require 'minitest/autorun'
        require 'shop'

        class ShopTest < Minitest::Test
          def test_total
            assert_equal 6, Shop.total(3)
          end

          def test_sale
            Shop::RATES[:tax] = 1
            assert_equal 3, Shop.total(3)
          end
        end
    """,
}
SPEC = """
    require 'minitest/autorun'

    describe 'Odd' do
      it('waits') { skip }
      it('raises') { raise IOError, 'no disk' }
    end
"""


def test_orders_behind_rake(tmp_path):
    with open_lab(tmp_path, PROJECT | {"test/odd_test.rb": SPEC}, command=(program("rake"),)) as lab:
        whole = lab.bench.run(Condition())
        assert [status for _, status in outcomes(whole)] == ["skipped", "failed", "passed", "passed"]
        assert whole.of(lab.id("raises")).signature.error == "IOError"
        trial = lab.bench.run(order(lab, "test_total", "ShopTest#test_sale", "test/shop_test.rb:5"))
        assert [status for _, status in outcomes(trial)] == ["passed", "passed", "failed"]
        assert trial.executions[-1].signature.statement == "assert_equal 6, Shop.total(3)"
        entry = Entry("", "ShopTest", "test_sale")
        assert lab.bench.runner.identify(entry, lab.bench.inventory) == "test/shop_test.rb::ShopTest#test_sale"


def test_a_leak_is_undone_in_its_test(tmp_path):
    repo = make_project(tmp_path / "shop", PROJECT)
    result = result_of(repo, "fix", "test_total", "--no-agents", "--", program("ruby"), "-Ilib", "test/shop_test.rb")
    assert (result["outcome"], result["draft"], result["proof"]["grade"]) == ("verified", False, "forced"), result
    assert git(repo, "show", f"{result['branch']}:test/shop_test.rb").endswith(
        "  def test_sale\n    original = Shop::RATES.dup\n    Shop::RATES[:tax] = 1\n"
        "    assert_equal 3, Shop.total(3)\n  ensure\n    Shop::RATES.replace(original)\n  end\nend"
    )
