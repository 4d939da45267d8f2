import pytest

from tests.importers.crontabs import candidate, cause, read

GO = "python manage.py go -n 'a b'"
QUOTED = f'"{GO}"'


@pytest.mark.parametrize(
    ("line", "note"),
    [
        (f"( (cd /srv; {GO}) 2>&1 ) >> go.txt", "It ran in '/srv'"),
        (f"{{ cd /srv && {{ {GO}; }}; }} &>> go.txt", "'go.txt'"),
        (f"{{ cd /srv; . env; }} && {GO}", "sourced 'env'"),
        (f"(cd /tmp); cd shop || exit 1; {GO}", "It ran in 'shop'"),
        (f"bash -lc {QUOTED}", "login shell"),
        (f"/bin/bash --login -euo pipefail -c {QUOTED}", "login shell"),
        (f'sh -c "cd $HOME/shop && {GO} >> $(date +\\%F).log"', "It ran in '~/shop'"),
        (f". $HOME/.profile >/dev/null 2>&1; {GO}", "sourced '$HOME/.profile'"),
        (f"source /etc/shop || true; {GO}", "check that this line has been running"),
        (f"set -o allexport; . .env; set +o allexport; {GO}", "sourced '.env'"),
        (f". venv/bin/activate && {GO} && deactivate", "environment of 'venv/bin/activate'"),
        (f"export $(cat .env | xargs) && {GO}", "variables from '$(cat .env | xargs)'"),
        (f"export $(grep -v '^#' .env | xargs -d '\\n'); {GO}", "variables from"),
        (f"export `xargs < .env`; {GO}", "variables from"),
        (f'eval "$(cat .env)"; {GO}', "variables from"),
        (f"env $(cat .env) LANG=C {GO}", "variables from"),
        (f"export PATH=/opt/bin:$PATH; {GO}", "It set PATH"),
        (f"envdir /etc/shop {GO}", "variables from '/etc/shop'"),
        (f"dotenv -f prod.env run -- {GO}", "variables from 'prod.env'"),
        (f"uv run --frozen --env-file .env {GO}", "variables from '.env'"),
        (f"poetry -C /srv run {GO}", "'poetry run'"),
        (f"conda activate shop; {GO}", "'conda activate shop'"),
        (f"umask 002; $(which python3) {GO.removeprefix('python')}", "umask '002'"),
        (f"{GO} --pythonpath ~/lib", "imported from '~/lib'"),
        (f"su -c {QUOTED}", "ran as 'root'"),
        (f"su - web -c {QUOTED}", "login shell"),
        (f"su -s /bin/sh -c {QUOTED} web", "ran as 'web'"),
        (f"su web --command={QUOTED}", "ran as 'web'"),
        (f"/sbin/runuser -l web -c {QUOTED}", "ran as 'web'"),
        (f"runuser -u web -- {GO}", "ran as 'web'"),
        (f"sudo -H -u web LANG=C {GO}", "ran as 'web'"),
        (f"sudo -iu web {GO}", "login shell"),
        (f"sudo --preserve-env=PATH --user=web -- {GO}", "ran as 'web'"),
        (f"gosu web {GO}", "ran as 'web'"),
        (f"docker exec -i -u 1000 -w /app -e LANG=C shop {GO}", "container 'shop'"),
        (f"docker container exec --env-file .env shop {GO}", "variables from '.env'"),
        (f"docker exec -it shop {GO}", "may never have run"),
        (f"docker exec $(docker ps -qf name=web | head -1) {GO}", "container '$(docker ps"),
        (f"sudo docker compose -f a.yml -p shop exec -T web sh -c {QUOTED}", "container 'web'"),
        (f"/usr/local/bin/docker-compose exec -T --user app web {GO}", "ran as 'app'"),
        (f"docker compose run --rm --no-deps web {GO}", "entrypoint"),
        (f"podman exec shop {GO}", "container 'shop'"),
        (f"kubectl -n prod exec deploy/web -c app -- {GO}", "container 'deploy/web'"),
        (f"chronic {GO}", "only when it failed"),
    ],
)
def test_a_wrapper_is_dropped_with_a_note(line, note):
    found = candidate(f"@daily {line}")
    assert (found.fields["job"], found.fields["args"]) == ("command:go", ["-n", "a b"])
    assert note in " ".join(found.notes)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("(manage.py a; manage.py b)", "runs one command"),
        ("{ ./backup.sh; cd /srv; } && manage.py a", "'./backup.sh' first"),
        ("(./backup.sh) && manage.py a", "'./backup.sh' first"),
        ("manage.py a && . ./after.sh", "runs one command"),
        ("cd /srv || manage.py a", "when the first fails"),
        ("cd /srv || mail root; manage.py a", "when the first fails"),
        ("(manage.py a &)", "background"),
        ("(manage.py a", "( is never closed"),
        ("{ manage.py a }", "needs a ; before the }"),
        ("manage.py a)", "closes nothing"),
        ("(manage.py a) b", "does not expect 'b'"),
        ("manage.py a &&", "No command follows &&"),
        ("manage.py a |", "missing at the end"),
        pytest.param("(" * 5000, "nests", id="deep"),
        ("set -n; manage.py a", "'set -n' first"),
        ("export TENANT=7; manage.py a", "sets TENANT"),
        ("export DJANGO_SETTINGS_MODULE=other && manage.py a", "'other'"),
        ("export $(./rotate-keys) && manage.py a", "another program"),
        ("export $(cat list | xargs rm) && manage.py a", "another program"),
        ("sh -c \"manage.py a '$DAY'\"", "uses $DAY"),
        ("sh -c \"manage.py a '$(date)'\"", "another program"),
        ("sh -c manage.py a", "one pair of quotes"),
        ("su web manage.py a", "after -c"),
        ("su web -c manage.py a", "one quoted command"),
        ("su - web -c 'manage.py a && manage.py b'", "runs one command"),
        ("sudo -iu web manage.py a '$DAY'", "uses $DAY"),
        ("sudo -l manage.py a", "option -l"),
        ("docker exec -e TENANT=7 web manage.py a", "sets TENANT"),
        ("docker exec db pg_dump shop", "'pg_dump'"),
        ("docker compose run --entrypoint x web manage.py a", "--entrypoint"),
        ("docker exec", "no management command"),
        ("kubectl run x -- manage.py a", "'kubectl run'"),
        ("ssh shop manage.py a", "'ssh'"),
    ],
)
def test_what_a_wrapper_hides_is_still_refused(line, words):
    assert words in cause(f"@daily {line}")


@pytest.mark.parametrize("wrapper", ["su - web -c", "sudo -u web sh -c", "docker exec web sh -c"])
def test_the_crontabs_variables_do_not_reach_a_shell_with_its_own_environment(wrapper):
    assert "uses $N" in cause(f"N=5\n@daily {wrapper} 'manage.py a $N'")
    assert candidate(f'N=5\n@daily {wrapper} "manage.py a $N"').fields["args"] == ["5"]


def test_only_the_user_that_the_command_ends_up_with_is_noted():
    def users(line):
        notes = candidate(f"@daily {line}", has_user_column=True).notes
        return [note.split("'")[1] for note in notes if "ran as" in note]

    assert users("www-data manage.py a") == ["www-data"]
    assert users("root su web -c 'manage.py a'") == ["web"]
    assert users("root docker exec web manage.py a") == []


def test_source_is_not_doubted_under_bash():
    notes = candidate("SHELL=/bin/bash\n@daily source env && manage.py a").notes
    assert [note[:16] for note in notes] == ["It sourced 'env'"]


def test_compose_projects_in_different_folders_are_pointed_out():
    line = "@daily cd /srv/{} && docker compose exec web /app/manage.py a"
    notes = read(f"{line.format('a')}\n{line.format('b')}").notes
    assert "different folders, ['/srv/a', '/srv/b']" in " ".join(notes)


@pytest.mark.parametrize(
    ("line", "log"),
    [
        ("manage.py go > /dev/kmsg", "/dev/kmsg"),
        ("manage.py go > /srv/cronlog", "/srv/cronlog"),
        ("manage.py go > /tmp/go.txt 2>&1", "/tmp/go.txt"),
        ("manage.py go &> /tmp/go", "/tmp/go"),
        ("manage.py go >& /tmp/go", "/tmp/go"),
        ("manage.py go 2> /tmp/go >&2", "/tmp/go"),
        ("manage.py go 2>&1>/tmp/go.out", "/tmp/go.out"),
        ("manage.py clearsessions > /tmp/sessions.txt", "/tmp/sessions.txt"),
        ('manage.py go > "go-$(date +"\\%F \\%T").log"', "go-$(date"),
        ("manage.py go >> /var/log/go.json", "/var/log/go.json"),
        ("manage.py go > /proc/$(cat /run/crond.pid)/fd/1", "/fd/1"),
        ("manage.py go 2>&1 | /usr/bin/logger -t shop", "logger"),
        ("manage.py go |& tee /tmp/go", "/tmp/go"),
        ("manage.py go | ts | tee -a go.txt | systemd-cat", "'systemd-cat' or 'go.txt'"),
        ("manage.py dumpdata -o all.json > dump.log", "dump.log"),
        ("manage.py dumpdata 2> errors.txt", "errors.txt"),
    ],
)
def test_a_log_is_dropped_with_a_note(line, log):
    (note,) = candidate(f"@daily {line}").notes
    assert log in note


@pytest.mark.parametrize("end", [">&2", "> /dev/null 2>&1", "<&- >&-", "| cat"])
def test_output_that_went_to_no_file_needs_no_note(end):
    assert candidate(f"@daily manage.py go {end}").notes == []


@pytest.mark.parametrize(
    "line",
    [
        "manage.py dumpdata > backup.json 2>&1",
        "manage.py dumpdata >> backup",
        "manage.py dumpdata > /var/log/shop/backup",
        "manage.py dumpdata 2> backup > /dev/stderr",
        "manage.py dumpdata | tee backup.json | logger",
        "manage.py dumpdata | cat > backup.json",
        "(cd /srv; manage.py dumpdata) > backup.json",
        "su web -c 'manage.py dumpdata' > backup.json",
        "docker exec web manage.py dumpdata > backup-$(date +\\%F).json",
        "manage.py go > /dev/shm/prices",
        "manage.py go >> prices.csv",
        "manage.py go &> prices.csv",
        "manage.py go > /var/log/prices.csv",
        "manage.py go 2>&1 > prices.txt",
        "manage.py go > /srv/blog/catalog.txt",
        "manage.py export_prices > prices.txt 2>&1",
        ". ./report.sh > report.csv; manage.py go",
    ],
)
def test_an_output_that_may_be_the_product_is_refused(line):
    assert "saves its output" in cause(f"@daily {line}")


@pytest.mark.parametrize(
    ("end", "words"),
    [
        ("| gzip > all.gz", "pipes its output into 'gzip'"),
        ("| tee -a go.log | mail root", "pipes its output into 'mail'"),
        ("> >(gzip)", "another program"),
        ("3> prices", "stream 3"),
        ("<<< yes", "reads its input"),
    ],
)
def test_a_stream_that_is_no_log_is_refused(end, words):
    assert words in cause(f"@daily manage.py go {end}")
