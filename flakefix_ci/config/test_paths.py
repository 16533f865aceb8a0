"""Where projects keep their tests, and the files that support them."""

from pathspec import GitIgnoreSpec

_PATTERNS = """
    tests/ test/ /testing/ unittests/ testsuite/ *_tests/ *-tests/ testdata/ test_support/ test-support/
    conftest.py test_*.py *_test.py *_tests.py tests.py
    __tests__/ __mocks__/ __fixtures__/ e2e/ cypress/ setupTests.*
    *.test.js *.test.jsx *.test.ts *.test.tsx *.test.?js *.test.?ts
    *.spec.js *.spec.jsx *.spec.ts *.spec.tsx *.spec.?js *.spec.?ts *.cy.js *.cy.ts
    *_test.go
    /spec/ *_spec.rb *_test.rb spec_helper.rb rails_helper.rb **/spec/support/
    **/src/*Test/ **/src/testFixtures/ **/src/it/
"""
TESTS = tuple(_PATTERNS.split())
_TESTS = GitIgnoreSpec.from_lines(TESTS)


def is_test_path(path: str) -> bool:
    return _TESTS.match_file(path)
