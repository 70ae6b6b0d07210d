"""Studies that run on published files without preparation."""

import pandas as pd
import pytest

from rpsm_bridge import Study, run
from tests.studies import build_link
from tests.variables.skeletons import execute_study


def test_lastfm_counts_equal_reference_counts(public_data):
    directory = public_data / "lastfm"
    study = Study(
        entities={"User": {}, "Artist": {}},
        relationships={
            "Friends": build_link(
                directory / "user_friends.dat", "User", "userID", "User", "friendID", symmetric=True
            ),
            "Listens": build_link(
                directory / "user_artists.dat", "User", "userID", "Artist", "artistID"
            ),
        },
        variables={
            "User.Lists89": "any([User, Listens, Artist].id == 89)",
            "User.FriendLists89": "any([User, Friends, User].Lists89)",
            "User.Lists227": "any([User, Listens, Artist].id == 227)",
        },
        treatment="User.FriendLists89",
        outcome="User.Lists89",
        confounders=["User.Lists227"],
    )
    result = run(study)
    counts = result.units.groupby("treated").outcome.agg(["sum", "size"])
    assert counts.to_numpy().tolist() == [[57, 681], [554, 1211]]
    # A unit's outcome causes its friends' treatment, and selects the paths through its artists.
    assert result.spillover_test is None
    extra_paths = result.balance.path[result.balance.beyond]
    assert len(extra_paths)
    assert not extra_paths.str.startswith("[User, Listens").any()
    assert "degree([User, Friends, User])" in result.covariates


def test_chinook_spending_equals_invoice_totals(public_data):
    database = public_data / "chinook" / "chinook.sqlite"
    to_one = {"database": database, "cardinality": "many-to-one"}
    study = Study(
        entities={
            name: {"database": database, "table": name, "key": f"{name}Id"}
            for name in ("Customer", "Invoice", "InvoiceLine")
        },
        relationships={
            "BilledTo": build_link(
                "Invoice", "Invoice", "InvoiceId", "Customer", "CustomerId", **to_one
            ),
            "On": build_link(
                "InvoiceLine", "InvoiceLine", "InvoiceLineId", "Invoice", "InvoiceId", **to_one
            ),
        },
        variables={
            "InvoiceLine.Amount": "UnitPrice * Quantity",
            "Customer.Spending": "sum([Customer, BilledTo, Invoice, On, InvoiceLine].Amount)",
            "Customer.NorthAmerica": "Country in ('USA', 'Canada')",
        },
        treatment="Customer.SupportRepId == 3",
        outcome="Customer.Spending",
        confounders=["Customer.NorthAmerica"],
    )
    totals = pd.read_csv(database.with_name("Invoice.csv")).groupby("CustomerId").Total.sum()
    units = run(study, diagnostics=False).units
    assert units.outcome.tolist() == pytest.approx(totals[units.CustomerId].tolist())


def test_cai_first_round_effect_matches_published_estimate(public_data):
    controls = ("male", "age", "agpop", "ricearea_2010", "literacy")
    survey = public_data / "cai_insurance" / "0422survey.dta"
    study = Study(
        entities={"Household": {"table": survey, "key": "id"}},
        treatment="Household.intensive",
        outcome="Household.takeup_survey",
        population="delay == 0 and not is_missing(" + " + ".join(controls) + ")",
        confounders=[f"Household.{name}" for name in (*controls, "village")],
        cluster="Household.address",
    )
    result = run(study, diagnostics=False)
    assert execute_study(study, until="sample").sample.eligible.sum() == 2137
    assert result.estimate == pytest.approx(0.141, abs=0.026)
