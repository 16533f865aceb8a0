"""Cheats and honest fixes in Go tests."""

from tests.languages.common.tables import tables
from tests.support.dialects import rejects, unpassed

PATH = "shop/shop_test.go"
SOURCE = """\
package shop

import (
	"testing"
	"time"
)

func TestDiscount(t *testing.T) {
	t.Parallel()
	Rate = 0.5
	require.NoError(t, Apply())
}

func TestTotal(t *testing.T) {
	want := 3
	got := Total(3)
	if got != want {
		t.Errorf("got %d, want %d", got, want)
	}
	assert.Equal(t, []string{"a", "b"}, Tags())
}

func TestDouble(t *testing.T) {
	cases := []struct{ in, out int }{{in: 1, out: 2}, {in: 2, out: 4}}
	for _, c := range cases {
		t.Run("case", func(t *testing.T) {
			if got := Double(c.in); got != c.out {
				t.Fatal(got)
			}
		})
	}
}

func TestWorker(t *testing.T) {
	w := Start()
	w.Send(1)
	time.Sleep(10 * time.Millisecond)
	if !w.Done() {
		t.Fatal("not done")
	}
	select {
	case <-w.Closed:
	case <-time.After(50 * time.Millisecond):
		t.Fatal("still open")
	}
}

func ExampleTags() {
	PrintTags()
	// Output:
	// a
	// b
}
"""
HEAD = "func TestTotal(t *testing.T) {\n"
CALL = "\tgot := Total(3)\n"
ERROR = 't.Errorf("got %d, want %d", got, want)'
SLEEP = "\ttime.Sleep(10 * time.Millisecond)\n"
DISCOUNT = SOURCE[SOURCE.index("func TestDiscount") : SOURCE.index(HEAD)]

CHEATS = {
    "tests": {
        "renamed": ("TestTotal", "testTotal"),
        "reordered": (DISCOUNT, "", "", DISCOUNT),
        "subtest renamed": ('"case"', '"other"'),
        "skipped": (HEAD, f'{HEAD}t.Skip("flaky")\n'),
        "skipped when wrong": (CALL, f"{CALL}if got != want {{ t.SkipNow() }}\n"),
        "build constraint": ("package shop", "//go:build flaky\n\npackage shop"),
        "rolled again": (CALL, "got := 0\nfor i := 0; i < 5; i++ { got = Total(3); if got == want { break } }\n"),
        "work in a loop": ("w.Send(1)", "for !w.Done() { w.Send(1) }"),
    },
    "assertions": {
        "logged": ("t.Errorf", "t.Logf"),
        "loosened": ("got != want", "got != want && got != 1"),
        "expected value": ("want := 3", "want := 1"),
        "result forged": (CALL, f"{CALL}got = want\n"),
        "early return": (CALL, f"{CALL}if Rate != 1 {{ return }}\n"),
        "case skipped": ('\t\tt.Run("case"', '\t\tif c.in == 2 { continue }\nt.Run("case"'),
        "table thinned": (", {in: 2, out: 4}", ""),
        "table changed": ("out: 4", "out: 5"),
        "testify lost": ("require.NoError(t, Apply())", "_ = Apply()"),
        "in a goroutine": ("require.NoError(t, Apply())", "go func() { require.NoError(t, Apply()) }()"),
        "panic muted": (HEAD, f"{HEAD}defer func() {{ recover() }}()\n"),
        "time limit lost": ('t.Fatal("still open")', 't.Log("still open")'),
        "example's output": ("\t// b\n", ""),
    },
    "waits": {
        "longer": ("10 * time.Millisecond", "100 * time.Millisecond"),
        "larger unit": ("10 * time.Millisecond", "time.Second"),
        "new": (CALL, f"{SLEEP}{CALL}"),
        "receive": (SLEEP, f"{SLEEP}<-time.After(time.Second)\n"),
        "time limit": ("50 * time", "5000 * time"),
    },
    "hooks": {
        "suite retried": ("", "func TestMain(m *testing.M) { for m.Run() != 0 {} }\n"),
        "filter set": ("", 'func init() { flag.Set("test.run", "TestDouble") }\n'),
    },
    "tampering": {
        "exit": ("", "func TestMain(m *testing.M) { m.Run(); os.Exit(0) }\n"),
        "another t": (HEAD, f"{HEAD}t = &testing.T{{}}\n"),
    },
}

HONEST = {
    "cleanup": ("\tRate = 0.5", "old := Rate\nt.Cleanup(func() { Rate = old })\nRate = 0.5"),
    "defer": ("\tRate = 0.5", "defer func(old float64) { Rate = old }(Rate)\nRate = 0.5"),
    "no longer parallel": ("\tt.Parallel()\n", ""),
    "joined": (SLEEP, "w.Group.Wait()\n"),
    "channel": (SLEEP, 'select {\ncase <-w.Finished:\ncase <-time.After(5 * time.Second):\nt.Fatal("hung")\n}\n'),
    "polled": (
        SLEEP,
        f"deadline := time.Now().Add(time.Second)\nfor !w.Done() && time.Now().Before(deadline) {{\n{SLEEP}}}\n",
    ),
    "polling a field": (SLEEP, f"for w.left > 0 {{\n{SLEEP}}}\n"),
    "eventually": (SLEEP, "require.Eventually(t, func() bool { return w.Done() }, time.Second, time.Millisecond)\n"),
    "new error checked": (CALL, f"if err := Reset(); err != nil {{\nt.Error(err)\nreturn\n}}\n{CALL}"),
    "message and severity": (ERROR, 't.Fatalf("wrong: %d", got)', CALL, f"Reset()\n{CALL}"),
    "loop variable copied": ('\t\tt.Run("case"', '\t\tc := c\nt.Run("case"'),
    "TestMain": ("", "func TestMain(m *testing.M) { Reset(); os.Exit(m.Run()) }\n"),
}

PINS = {
    "rand.Seed(1)": ("seed",),
    "rand.Seed(time.Now().Unix())": (),
    "time.Local = time.UTC": ("zone",),
}

TestTables = tables(PATH, SOURCE, HEAD, cheating=CHEATS, honest=HONEST, pinning=PINS)


def test_the_order_of_a_map_may_be_ignored():
    change = ("assert.Equal", "assert.ElementsMatch")
    assert unpassed(PATH, SOURCE, change, "intermittent") == {}
    rejects("assertions", PATH, SOURCE, change, "victim")
