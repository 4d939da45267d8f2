import pytest

from django_periodic.models import Calendar
from tests.admin.pages import act, errors, inputs, make_entry, text, url


@pytest.fixture
def office(db, clock):
    return Calendar.objects.create(
        name="office",
        country="DE",
        days_off="2027-12-24 <i>Eve</i>\n2027-12-31",
        working_days="2027-01-02",
    )


def save(client, calendar, **changes):
    address = url("calendar_change", calendar)
    return client.post(address, inputs(client.get(address)) | changes)


def test_the_year_says_why_each_day_is_off(admin_client, office, settings):
    settings.USE_THOUSAND_SEPARATOR = True
    response = admin_client.get(url("calendar_change", office))
    assert "1 New Year's Day 2 listed working day February" in text(response)
    assert "24 <i>Eve</i> 25 Christmas Day" in text(response)
    assert "31 listed day off" in text(response)
    assert b'href="?year=2028#year"' in response.content


@pytest.mark.parametrize(
    ("asked", "shown"),
    [("2028", "2028"), ("1", "1"), ("9999", "9999"), ("0", "2027"), ("²", "2027")],
)
def test_any_year_can_be_asked_for(admin_client, office, asked, shown):
    response = admin_client.get(url("calendar_change", office), {"year": asked})
    assert f"<h2>{shown}</h2>" in response.content.decode()


def test_a_bad_line_is_named_as_it_was_typed(admin_client, db):
    response = admin_client.post(url("calendar_add"), {"name": "c", "days_off": "\r\n1/2/2027"})
    assert errors(response)["days_off"].startswith('line 2: "1/2/2027"')
    assert admin_client.post(url("calendar_add"), {"name": "c"}).status_code == 302
    assert "already exists" in errors(admin_client.post(url("calendar_add"), {"name": "c"}))["name"]


@pytest.mark.parametrize(
    ("field", "typed", "cause"),
    [("weekend", "mon-sun", "has no working day"), ("country", "Germany", 'did you mean "DE"?')],
)
def test_a_calendar_that_cannot_work_is_refused(admin_client, db, field, typed, cause):
    response = admin_client.post(url("calendar_add"), {"name": "c", field: typed})
    assert cause in errors(response)[field]


def test_the_list_sums_up_each_calendar_and_counts_its_entries(admin_client, office):
    shop = Calendar.objects.create(name="shop")
    for name, calendar in zip("abc", ("office", "office", "shop"), strict=True):
        make_entry(name, calendar=calendar)
    shown = text(admin_client.get(url("calendar_changelist")))
    assert "office 2 entries holidays of DE; 2 listed days shop 1 entry weekend: sat, sun" in shown
    refused = text(act(admin_client, "delete_selected", office, shop, post="yes"))
    assert "“office” is used by 2 entries “shop” is used by 1 entry" in refused


def test_a_spoiled_calendar_shows_its_problem_and_can_be_mended(admin_client, office):
    Calendar.objects.update(weekend="never")
    for address in (url("calendar_changelist"), url("calendar_change", office)):
        assert '"never" is not a day of the week' in text(admin_client.get(address))
    assert save(admin_client, office, weekend="").status_code == 302


def test_a_calendar_in_use_is_neither_deleted_nor_renamed(admin_client, office):
    entry, spare = make_entry("<u>e</u>", calendar="office"), Calendar.objects.create(name="spare")
    for response in (
        admin_client.post(url("calendar_delete", office), {"post": "yes"}),
        act(admin_client, "delete_selected", office, spare, post="yes"),
    ):
        assert "“office” is used by <u>e</u>" in text(response)
    assert "1 entry uses the name" in errors(save(admin_client, office, name="hq"))["name"]
    assert sorted(Calendar.objects.values_list("name", flat=True)) == ["office", "spare"]

    entry.delete()
    assert save(admin_client, office, name="hq").status_code == 302
    act(admin_client, "delete_selected", office, spare, post="yes")
    assert not Calendar.objects.exists()


def test_a_calendar_in_use_can_be_copied_under_a_new_name(admin_client, office):
    make_entry(calendar="office")
    assert save(admin_client, office, name="hq", _saveasnew="1").status_code == 302
    assert Calendar.objects.get(name="hq").country == "DE"


def test_entries_are_named_only_to_those_who_may_see_them(staff, office):
    make_entry("payroll", calendar="office")
    address = url("calendar_change", office)
    assert "use it payroll" in text(staff("view_calendar", "view_entry").get(address))
    assert "use it 1 entry" in text(staff("view_calendar").get(address))
    assert staff("view_entry").get(address).status_code == 403
