from support.browser import browser, tab  # noqa: F401
