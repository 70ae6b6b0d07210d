import pytest

from rpsm_bridge.errors import StudyError
from rpsm_bridge.relational.model import parse_model
from tests.relational.worlds import FOURSQUARE, FRIENDS


@pytest.mark.parametrize(
    ("text", "cause", "hops"),
    [
        ("User.Age->User.Weight", "User.Age", 0),
        ("[User, ChecksIn].Spend -> [User].Weight", "ChecksIn.Spend", 1),
        ("[ChecksIn].Hour -> [ChecksIn].Spend", "ChecksIn.Hour", 0),
        ("[ChecksIn, Place].Rating -> [ChecksIn].Spend", "Place.Rating", 1),
        ("[ChecksIn, User, Friends].Years -> [ChecksIn].Spend", "Friends.Years", 2),
    ],
)
def test_dependency_starts_or_ends_on_relationship(text, cause, hops):
    (dependency,) = parse_model(FOURSQUARE, [text, text], []).dependencies
    assert (str(dependency.cause), dependency.route.hops) == (cause, hops)


@pytest.mark.parametrize(
    ("dependencies", "message"),
    [
        (["User.a -> User.b", "User.b -> User.a"], "cycle: User.a -> User.b -> User.a"),
        ([f"{FRIENDS}.a -> User.a"], "cycle: User.a -> User.a"),
        (["User.a"], "one cause and one effect"),
        (["User.a -> User.b -> User.c"], "one cause and one effect"),
        (["[User, Freinds, User].a -> User.b"], "In the dependency.*Did you mean 'Friends'"),
        (["User.a -> Usr.b"], "Did you mean 'User'"),
        (["Hometown.a -> User.b"], r"must begin \[User"),
        (["[ChecksIn, Hometown].a -> ChecksIn.b"], r"\[ChecksIn, User or \[ChecksIn, Place"),
        ([f"User.a -> {FRIENDS}.b"], "the effect takes no path"),
    ],
)
def test_invalid_model_raises_study_error(dependencies, message):
    with pytest.raises(StudyError, match=message):
        parse_model(FOURSQUARE, dependencies, [])


def test_unknown_latent_attribute_raises_study_error():
    with pytest.raises(StudyError, match=r"Did you mean 'User\.Mood'"):
        parse_model(FOURSQUARE, ["User.Mood -> User.Weight"], ["User.Mod"])
