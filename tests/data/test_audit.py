from rpsm_bridge.data.audit import audit
from tests.data.world import EXPECTED, build_study, build_tables, extract_contents, get_load_error


def test_audit_describes_valid_study():
    result = audit(build_study(friends=build_tables()["friends"].iloc[:3]))
    assert result.problems == ()
    assert extract_contents(result.dataset)["From"] == EXPECTED["From"]
    for line in [
        "User: 5",
        "Friends: 2 links\n    per User: min 0, median 1, max 1; 1 with none",
        "per Town: min 2, median 2, max 2; 0 with none",
        "User.smokes: 2 treated, 2 control, 1 blank",
        "Isolated, with no link of any kind: 1",
        "User.age: numeric, from -2 to 41; 1 blank",
        "User.job: categorical, 3 levels",
        "3 rows describe 2 symmetric ties",
        "No problems found.",
    ]:
        assert line in result.summary()


def test_audit_reports_all_problems():
    users, towns, friends = build_tables().values()
    study = build_study(
        users=users.assign(age=[1, 2, 3, 4, "old"], smokes=[0, 1, 2, 0, 1]).drop(columns="job"),
        towns=towns.assign(town_id=2),
        friends=friends.assign(friend_id=[2, 10, 4, 77]),
    )
    result = audit(study)
    causes = ["'job'", "'old'", "binary", "duplicates", "'77'", "itself", "no Town"]
    assert all(cause in problem for cause, problem in zip(causes, result.problems, strict=True))
    assert result.dataset is None
    assert all(
        problem in get_load_error(study) and problem in result.summary()
        for problem in result.problems
    )
    assert "Friends: 1 link" in result.summary()


def test_audit_continues_after_unreadable_table(tmp_path):
    result = audit(
        build_study(users=tmp_path / "none.csv", towns=build_tables()["towns"][["town_id"]])
    )
    assert len(result.problems) == 2
    assert "Town: 2" in result.summary()


def test_audit_adds_examples_to_notes():
    friends = build_tables()["friends"].assign(friend_id=[2, 10, 5, 77])
    result = audit(build_study(friends={"table": friends, "dangling": "drop"}))
    assert "'77' in row 4" in result.summary()
    assert "77" not in "".join(result.dataset.notes)


def test_audit_notes_dropped_total_row(tmp_path):
    path = tmp_path / "towns.csv"
    path.write_text("town_id,income\n2,1.5\n1,2.5\nTotal,4\n")
    result = audit(build_study(towns=path))
    assert "Town: 2" in result.summary()
    assert "towns.csv: dropped 1 row of totals or footnotes." in result.dataset.notes
