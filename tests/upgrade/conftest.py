from tests.browser.conftest import browser, new_page, signed_in_page
from tests.stack import new_stack

__all__ = ["browser", "new_page", "new_stack", "signed_in_page"]
