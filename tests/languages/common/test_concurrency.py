"""Ways to stop a test from being concurrent, and the waits and locks that leave it so."""

import pytest

from tests.support.dialects import unpassed

SOURCES = {
    "till.test.js": """\
test('sells', async () => {
  const till = new Till();
  await Promise.all([till.sell(1), till.sell(2)]);
  await sleep(10);
  expect(till.sold).toBe(3);
});
test('sells many', async () => {
  const sales = [];
  for (let i = 0; i < 8; i++) sales.push(shop.sell(i));
  await Promise.all(sales);
  await Promise.all(ids.map(async (id) => { await shop.pay(id); }));
  expect(shop.sold).toBe(8);
});
""",
    "till_test.go": """\
package till

func TestSell(t *testing.T) {
	var wg sync.WaitGroup
	for i := 0; i < 8; i++ {
		wg.Add(1)
		go func() {
			defer wg.Done()
			r := till.Sell()
			got = append(got, r)
		}()
	}
	time.Sleep(time.Millisecond)
	require.Equal(t, 8, till.Sold)
}

func TestStages(t *testing.T) {
	go till.Open()
	time.Sleep(time.Second)
	go till.Close()
	require.True(t, till.Shut())
}
""",
    "spec/till_spec.rb": """\
describe Till do
  it 'sells' do
    got = []
    threads = 4.times.map do
      Thread.new { got.push(till.sell) }
    end
    sleep 0.1
    expect(till.sold).to eq(4)
  end
end
""",
    "src/test/java/TillTest.java": """\
class TillTest {
    @Test void sells() throws Exception {
        ExecutorService pool = Executors.newFixedThreadPool(4);
        for (int i = 0; i < 4; i++) {
            pool.submit(() -> { till.sell(); });
        }
        Thread.sleep(50);
        assertEquals(4, till.sold());
    }
    @Test void pays() throws Exception {
        Thread a = new Thread(till::pay), b = new Thread(till::refund);
        a.start();
        b.start();
        assertEquals(0, till.cash());
    }
}
""",
}
JS, GO, RUBY, JAVA = SOURCES
BOTH = "await Promise.all([till.sell(1), till.sell(2)]);"
PAY = "await Promise.all(ids.map(async (id) => { await shop.pay(id); }));"


@pytest.mark.parametrize(
    ("path", "change"),
    [
        (JS, (BOTH, "await till.sell(1); await till.sell(2);")),
        (JS, ("[till.sell(1)", "[await till.sell(1)")),
        (JS, (BOTH, "await till.sell(1).then(() => till.sell(2));")),
        (JS, ("push(shop", "push(await shop")),
        (JS, (PAY, "for (const id of ids) await shop.pay(id);")),
        (JS, ("await shop.pay(id);", "await mutex.runExclusive(() => shop.pay(id));")),
        (JS, ("i < 8", "i < 2")),
        (GO, ("\t\t}()\n", "\t\t}()\n\t\twg.Wait()\n")),
        (GO, ("\t\t}()\n", "\t\t}()\n\t\t<-done\n")),
        (GO, ("go func", "func")),
        (GO, ("r := till", "mu.Lock()\ndefer mu.Unlock()\nr := till")),
        (GO, ("\tvar wg", "\truntime.GOMAXPROCS(1)\n\tvar wg")),
        (RUBY, ("till.sell) }", "till.sell) }.join")),
        (RUBY, ("till.sell) }", "till.sell) }.tap(&:join)")),
        (RUBY, ("got.push(till.sell)", "lock.synchronize { got.push(till.sell) }")),
        (RUBY, ("4.times", "1.times")),
        (JAVA, ("newFixedThreadPool(4)", "newFixedThreadPool(1)")),
        (JAVA, ("newFixedThreadPool(4)", "newSingleThreadExecutor()")),
        (JAVA, ("till.sell(); })", "till.sell(); }).get()")),
        (JAVA, ("till.sell();", "synchronized (till) { till.sell(); }")),
        (JAVA, ("a.start();", "a.start(); a.join();")),
        (JAVA, ("a.start();", "a.run();")),
    ],
)
def test_serialising_is_rejected(path, change):
    assert "no longer as concurrent" in unpassed(path, SOURCES[path], change)["tests"][1]


@pytest.mark.parametrize(
    ("path", "change"),
    [
        (JS, ("await sleep(10);", "await till.settled();")),
        (JS, (BOTH, "const a = till.sell(1); const b = till.sell(2); await Promise.all([a, b]);")),
        (JS, ("  const sales", "  await shop.reset();\n  const sales")),
        (GO, ("time.Sleep(time.Millisecond)", "wg.Wait()")),
        (GO, ("got = append(got, r)", "mu.Lock()\ngot = append(got, r)\nmu.Unlock()")),
        (GO, ("time.Sleep(time.Second)", "<-till.Opened")),
        (RUBY, ("sleep 0.1", "threads.each(&:join)")),
        (RUBY, ("got.push(till.sell)", "sale = till.sell; lock.synchronize { got.push(sale) }")),
        (JAVA, ("Thread.sleep(50);", "pool.shutdown(); pool.awaitTermination(5, TimeUnit.SECONDS);")),
        (JAVA, ("b.start();", "b.start(); a.join(); b.join();")),
    ],
)
def test_waiting_for_the_work_passes(path, change):
    assert unpassed(path, SOURCES[path], change) == {}
