import pytest
from playwright.sync_api import expect

MOST_LINES = 3100


def open_log(page, run, query=""):
    page.goto(f"/runs/{run}/tasks/work/units/0/{query}")
    return page.locator(".screen .line")


def numbers(first, last):
    return [str(n) for n in range(first, last + 1)]


def shown_stretch(page):
    """Of a log that counts from 1: its first and last line, once checked for gaps, repeats and numbering."""
    expect(page.locator(".screen .line > a:not([data-number])")).to_have_count(0)
    shown = page.locator(".screen .line").evaluate_all(
        "lines => lines.map(line => [line.textContent, line.firstChild.dataset.number])"
    )
    first, last = int(shown[0][0]), int(shown[-1][0])
    assert shown == [[n, n] for n in numbers(first, last)]
    assert len(shown) <= MOST_LINES
    return first, last


def scroll(page, top):
    page.locator(".screen").evaluate("(screen, top) => screen.scrollTop = top", top)


def test_lines_arrive_live_and_a_reload_has_no_gap_or_repeat(page, gates):
    lines = open_log(page, gates.submit("seq 1 3; gate a; seq 4 6; gate b; seq 7 9"))
    expect(lines).to_have_text(numbers(1, 3))
    gates.open("a")
    expect(lines).to_have_text(numbers(1, 6))
    expect(page.locator(".page-head .pill")).to_have_text("Running")
    page.reload()
    gates.open("b")
    expect(page.locator("[data-status]")).to_have_text("End of the log")
    expect(lines).to_have_text(numbers(1, 9))
    expect(page.locator(".page-head .pill")).to_have_text("Succeeded")


def test_any_bytes_are_shown_as_a_terminal_would_and_downloaded_exactly(page, gates, stack):
    run = gates.submit(r"""
        printf 'bad \xff byte\n<img src=x onerror=alert(1)>\n\033]0;title\007\033[1;31mred\033[0m plain\r\n'
        printf 'one 0%%\ntwo 0%%\n\033[2A\rone done\n\033[2Ktwo done\n'
        for i in $(seq 10000); do printf '\rstep %s' $i; done
        printf '\nsplit \xe2\x82'; gate a; printf '\xac \033[3'; gate b; printf '2mgreen\n'
    """)
    lines = open_log(page, run)
    start = ["bad � byte", "<img src=x onerror=alert(1)>", "red plain", "one done", "two done", "step 10000"]
    expect(lines).to_have_text([*start, "split"])
    gates.open("a")
    expect(lines.last).to_have_text("split €")
    gates.open("b")
    expect(lines).to_have_text([*start, "split € green"])
    expect(lines.locator("span")).to_have_text(["red", "green"])
    expect(lines.locator("span").first).to_have_css("color", "rgb(192, 38, 45)")

    with page.expect_download() as download:
        page.get_by_role("link", name="Download the log").click()
    assert download.value.path().read_bytes() == stack.unit_log(run, "work")


def test_a_progress_bar_longer_than_a_page_is_still_one_line(page, gates, stack):
    run = gates.submit(r"echo before; seq 60000 | sed 's/^/step /' | tr '\n' '\r'; printf '\nafter\n'")
    stack.wait(run)
    expect(open_log(page, run)).to_have_text(["before", "step 60000", "after"])


@pytest.mark.slow
def test_a_burst_has_no_gap_for_a_following_or_a_paused_viewer(signed_in_page, gates, stack):
    following, paused = signed_in_page(stack), signed_in_page(stack)
    run = gates.submit("seq 1 5; gate a; seq 6 100000; gate b")
    for page in (following, paused):
        expect(open_log(page, run)).to_have_count(5)
    paused.get_by_role("button", name="Follow").click()
    gates.open("a")

    expect(following.locator(".screen .line").last).to_have_text("100000")
    expect(following.locator(".screen .line").last).to_be_in_viewport()
    assert shown_stretch(following)[1] == 100000
    expect(paused.locator("[data-status]")).to_contain_text("Scroll down for more")
    first, last = shown_stretch(paused)
    assert first == 1
    scroll(paused, 10**7)
    expect(paused.locator(".screen .line").last).not_to_have_text(str(last))
    assert shown_stretch(paused)[1] > last
    paused.get_by_role("button", name="Follow").click()
    expect(paused.locator(".screen .line").last).to_have_text("100000")


@pytest.mark.timeout(900)
@pytest.mark.parametrize("count", [600_000, pytest.param(112_000_000, marks=pytest.mark.slow, id="1GB")])
@pytest.mark.slow
def test_a_large_log_opens_at_its_end_pages_back_and_is_searched_whole(page, gates, stack, count):
    run = gates.submit(f"seq {count}")
    stack.wait(run, 600)
    lines = open_log(page, run)
    expect(lines.last).to_have_text(str(count))
    first, _ = shown_stretch(page)
    for _ in range(4):
        scroll(page, 0)
        expect(lines.first).not_to_have_text(str(first))
        expect(lines.get_by_text(str(first), exact=True)).to_be_in_viewport()
        first, last = shown_stretch(page)
    assert last < count

    wanted = str(count - 23457)
    page.get_by_label("Search the whole log").fill(wanted)
    expect(page.locator(".matches p")).to_have_text("1 matching line")
    page.locator(".matches a").click()
    expect(page.locator(".line.marked")).to_have_text(wanted)
    page.reload()
    expect(page.locator(".line.marked")).to_have_text(wanted)
    expect(page.locator(".line.marked")).to_be_in_viewport()
    shown_stretch(page)
    page.get_by_role("button", name="Start").click()
    expect(lines.first).to_have_text("1")


@pytest.mark.slow
def test_a_line_of_megabytes_is_held_only_in_part(page, gates):
    lines = open_log(
        page, gates.submit("echo go; gate a; head -c 6000000 /dev/zero | tr '\\0' x; echo; echo end")
    )
    expect(lines).to_have_text(["go"])
    gates.open("a")
    expect(lines.last).to_have_text("end")
    assert page.locator(".screen").evaluate("screen => screen.textContent.length") < 1_100_000


def test_a_dropped_socket_goes_on_where_it_was(page, gates, stack):
    page.add_init_script("""
        window.sockets = [];
        window.WebSocket = class extends WebSocket { constructor(url) { super(url); sockets.push(this); } };
    """)
    run = gates.submit("seq 1 3; gate a; seq 4 2000; gate b; seq 2001 2500")
    lines = open_log(page, run)
    expect(page.locator("[data-status]")).to_have_text("Live")
    gates.open("a")
    page.evaluate("sockets.forEach(socket => socket.close(4000))")
    expect(lines.last).to_have_text("2000")
    gates.open("b")
    expect(page.locator("[data-status]")).to_have_text("End of the log")
    assert shown_stretch(page) == (1, 2500)


def test_an_outage_is_not_blamed_on_websockets(page, gates):
    # The server is down until two reads of the log have failed.
    page.add_init_script("""
        Object.assign(window, { down: 0, sockets: [], realFetch: fetch });
        window.fetch = (url, options) =>
            down && url.includes("/log/?") ? Promise.reject(down--) : realFetch(url, options);
        window.WebSocket = class extends WebSocket {
            constructor(url) { super(down ? url.replace("/ws/", "/no/") : url); sockets.push(this); }
        };
    """)
    page.excused.append("WebSocket connection")
    open_log(page, gates.submit("gate a"))
    status = page.locator("[data-status]")
    expect(status).to_have_text("Live")
    page.evaluate("down = 2; sockets.find(({ url }) => url.includes('/log/')).close(4000)")
    expect(status).to_contain_text("lost")
    told = page.wait_for_function(
        "() => document.querySelector('[data-status]').innerText.match(/Live|polled/)"
    )
    assert told.json_value() == ["Live"]


def test_with_websockets_blocked_the_page_polls_and_says_so(page, gates):
    # As behind a proxy that won't upgrade: the handshake gets an ordinary answer.
    page.add_init_script("""
        window.WebSocket = class extends WebSocket {
            constructor(url) { super(url.replace("/ws/", "/no/")); }
        };
    """)
    page.excused.append("WebSocket connection")
    lines = open_log(page, gates.submit("seq 1 3; gate a; seq 4 6"))
    expect(page.locator("[data-status]")).to_contain_text("polled")
    expect(page.locator("#connection")).to_have_text("Polling")
    gates.open("a")
    expect(lines).to_have_text(numbers(1, 6))
    expect(page.locator(".page-head .pill")).to_have_text("Succeeded")


def test_each_attempt_has_its_own_log(page, gates, stack):
    run = gates.submit('echo "try $SIMWEB_ATTEMPT"; [ "$SIMWEB_ATTEMPT" = 1 ]', retries=1)
    stack.wait(run)
    lines = open_log(page, run)
    expect(lines).to_have_text(["try 1"])
    page.get_by_role("link", name="Attempt 0").click()
    expect(lines).to_have_text(["try 0"])
    expect(page.locator("#cause")).to_contain_text("exit code 1")
