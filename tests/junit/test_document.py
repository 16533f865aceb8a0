import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flakefix_ci.junit import document, parse_reports, read_reports

TEXT = """<?xml version="1.0" encoding="UTF-8"?>
<testsuite name="s">
<testcase classname="c" name="café"><failure message="déjà vu">one
two</failure></testcase>
</testsuite>
"""
RAW = TEXT.encode()


def read(raw):
    return parse_reports([("r.xml", raw)])


@pytest.mark.parametrize(
    "raw",
    [
        *(TEXT.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32")),
        TEXT.replace("UTF-8", "UTF-16 LE").encode("utf-16"),
        TEXT.replace("UTF-8", "utf-16").encode(),
        TEXT.replace("UTF-8", "ISO-8859-1").encode("latin-1"),
        RAW.replace(b"\n", b"\r\n"),
        RAW.replace(b"\n", b"\r"),
        b"\n" + RAW,
        RAW.replace(b"<testsuite ", b'<!DOCTYPE testsuite SYSTEM "junit.dtd"><testsuite '),
    ],
)
def test_saved_another_way_reads_the_same(raw):
    assert read(raw) == read(RAW)
    assert [(test.name, test.details) for test in read(raw).tests] == [("café", "one\ntwo")]


@pytest.mark.parametrize(
    ("junk", "lost"),
    [
        (b"\x1b[31m", "1 colour code"),
        (b"\x1b[3", "1 colour code"),
        (b"&#27;[1m&#x1B;[0m", "2 colour codes"),
        (b"\x00\x08\xef\xbf\xbf", "3 control characters"),
        (b"&#0;&#xD800;&#x110000;", "3 forbidden character references"),
    ],
)
def test_forbidden_characters_are_dropped_and_counted(junk, lost):
    report = read(RAW.replace(b"vu", b"v&#117;" + junk))
    assert report.tests == read(RAW).tests
    assert report.notes == (f"r.xml: invalid XML, read after dropping {lost}.",)


def test_a_character_cut_in_half_is_noted():
    report = read(RAW.replace(b"vu", b"vu\xe2\x80"))
    assert report.tests[0].message == "déjà vu\ufffd"
    assert "1 undecodable" in report.notes[0]


@pytest.mark.parametrize(
    ("raw", "cause"),
    [
        (b" \n", "empty"),
        (RAW[:-30], "truncated"),
        (RAW.replace(b"vu", b"\x1b[0m")[:-30], "truncated"),
        (RAW + RAW, "not well-formed XML at line 6"),
        (b"<coverage/>", "its root is <coverage>"),
        (b"<!DOCTYPE html><html><br></html>", "its root is <html>"),
        (b'{"tests": []}', "not XML"),
        (RAW.replace(b"UTF-8", b"klingon"), "unknown encoding 'klingon'"),
        (b'<!DOCTYPE t [<!ENTITY a "x">]><testsuite name="&a;"/>', "entities"),
        ('<!DOCTYPE t [<!ENTITY a "x">]><testsuite name="&a;"/>'.encode("utf-16"), "entities"),
        (b'\x00\x00\x00\x01<!DOCTYPE t [<!ENTITY a "x">]><testsuite/>', "not XML"),
        (b'\x01<!DOCTYPE t [<!ENTITY a "x">]><testsuite name="&a;"/>', "entities"),
        (b"<testsuite>" * 101, "limit of 100 levels"),
    ],
)
def test_a_bad_file_is_refused_and_the_rest_is_read(raw, cause):
    report = parse_reports([("bad.xml", raw), ("good.xml", RAW)])
    (refusal,) = report.refused
    assert refusal.file == "bad.xml"
    assert cause in refusal.cause
    assert (report.files, report.tests) == (("good.xml",), read(RAW).tests)


def test_limits_of_size(tmp_path, monkeypatch):
    with (tmp_path / "huge.xml").open("wb") as sparse:
        sparse.truncate(document.MAX_BYTES + 1)
    assert "limit of 128 MiB" in read_reports([tmp_path]).refused[0].cause
    monkeypatch.setattr(document, "MAX_ELEMENTS", 2)
    assert "limit of 2 elements" in read(RAW).refused[0].cause


def test_a_report_of_many_chunks_loses_nothing():
    cases = "".join(f'<testcase name="{n}"><failure>{n}\n{"x" * 500}</failure></testcase>' for n in range(600))
    long = f'<testcase name="long"><failure message="{"m" * 300_000}">{"x" * 300_000}end</failure></testcase>'
    *tests, last = read(f"<testsuite>{cases}{long}</testsuite>".encode()).tests
    assert [test.message for test in tests] == [str(n) for n in range(600)]
    assert last.details.endswith("end") and "280003 characters left out" in last.details


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.integers(0, len(RAW)), st.integers(0, 8), st.binary(max_size=4))
def test_a_damaged_report_is_read_or_refused(start, length, junk):
    report = read(RAW[:start] + junk + RAW[start + length :])
    assert len(report.files) + len(report.refused) == 1


def test_no_cut_off_report_is_read():
    assert all(read(RAW[:end]).refused for end in range(len(RAW) - 1))
