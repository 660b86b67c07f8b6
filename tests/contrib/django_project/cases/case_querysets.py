import json
import uuid
from collections import Counter
from datetime import UTC, datetime, timedelta

from django.db.models import Count, F, Sum, Window
from django.db.models.functions import Lower, RowNumber
from django.test import TestCase
from shop.models import Account, Branch, Entry

from jobkeep import each, sources

NOTES = [None, "", "a", "A", "it's 100%s", 'q"\\', "null", "é"]


def stepped(source):
    """As a job would that is interrupted after every item."""
    items, cursor = [], None
    while pair := next(iter(source(cursor)), None):
        items.append(pair[0])
        cursor = json.loads(json.dumps(pair[1]))
        assert len(items) < 500, "the source goes round in circles"
    return items


class QuerySets(TestCase):
    @classmethod
    def setUpTestData(cls):
        branches = [None, *(Branch.objects.create(name=name) for name in "bca")]
        start = datetime(2027, 1, 1, tzinfo=UTC)
        for n in range(17):
            account = Account.objects.create(
                balance=n % 3,
                note=NOTES[n % 8],
                opened=start + timedelta(microseconds=n // 3) if n % 5 else None,
                rate=0.1 + n % 4 * 1e-16,
                branch=branches[n % 4],
            )
            for k in range(n % 6):
                Entry.objects.create(id=uuid.uuid5(uuid.NAMESPACE_OID, f"{n} {k}"), account=account)

    def check(self, queryset, expected):
        source = sources.query(queryset, page_size=3)
        assert [item for item, _ in source(None)] == list(expected), queryset.query
        assert stepped(source) == list(expected), queryset.query

    def test_any_ordering_gives_each_row_once(self):
        for *ordering, key in [
            ("pk",),
            ("note", "pk"),
            ("-note", "-pk"),
            ("opened", "-rate", "-pk"),
            (F("opened").asc(nulls_first=True), F("note").desc(nulls_last=True), "-pk"),
            (Lower("note"), "pk"),
            (F("balance") * 2 - F("rate"), "pk"),
            ("branch", "-pk"),
            ("-branch", "pk"),
            ("branch_id", "pk"),
            ("branch__name", "pk"),
        ]:
            self.check(Account.objects.order_by(*ordering), Account.objects.order_by(*ordering, key))

    def test_default_and_reversed_orderings(self):
        self.check(Branch.objects.all(), Branch.objects.all())
        self.check(Branch.objects.reverse(), Branch.objects.reverse())
        self.check(Entry.objects.order_by("-account_id"), Entry.objects.order_by("-account_id", "-pk"))
        self.check(Account.objects.none(), [])

    def test_values_keep_their_shape(self):
        accounts = Account.objects.order_by("pk")
        for queryset in (
            accounts.values(),
            accounts.values("note"),
            accounts.values_list(),
            accounts.values_list("note", "balance"),
            accounts.values_list("note", flat=True),
            accounts.values_list("note", F("balance") + 1, named=True),
            accounts.only("note").select_related(None).prefetch_related("entry_set"),
        ):
            self.check(queryset, queryset)
        assert next(iter(each(accounts.values_list("balance", named=True)))).balance == 0

    def test_aggregates_and_distinct(self):
        counted = Account.objects.annotate(entries=Count("entry"))
        self.check(counted.order_by("-entries"), counted.order_by("-entries", "-pk"))
        self.check(counted.values("entries"), counted.values("entries").order_by("pk"))
        totals = Account.objects.values("note").annotate(total=Sum("balance"))
        self.check(totals, totals.order_by("note"))
        self.check(totals.order_by("total"), totals.order_by("total", "note"))
        balances = Account.objects.values_list("balance", flat=True).distinct()
        self.check(balances, [0, 1, 2])
        with_entries = Account.objects.filter(entry__isnull=False).distinct()
        self.check(with_entries, with_entries.order_by("pk"))

    def test_a_join_that_repeats_rows(self):
        repeated = Account.objects.filter(entry__isnull=False)
        self.check(repeated, repeated.order_by("pk"))
        pairs = Account.objects.values_list("pk", "entry")
        assert Counter(stepped(sources.query(pairs, page_size=2))) == Counter(pairs)

    def test_batches_and_shards(self):
        assert [len(batch) for batch in each(sources.batched(Account.objects, 10))] == [10, 7]
        parts = [stepped(sources.shard(Entry.objects.all(), index, 3)) for index in range(3)]
        assert all(parts)
        assert Counter(entry for part in parts for entry in part) == Counter(Entry.objects.all())

    def test_refusals(self):
        accounts = Account.objects.all()
        for queryset in (
            accounts[:3],
            accounts.union(accounts),
            accounts.order_by("?"),
            accounts.distinct("note"),
            accounts.annotate(place=Window(RowNumber())),
        ):
            with self.assertRaisesRegex(sources.SourceError, "cannot be resumed"):
                each(queryset)
        _, cursor = next(iter(sources.query(accounts.order_by("balance"))(None)))
        with self.assertRaisesRegex(sources.SourceError, "another ordering"):
            next(iter(sources.query(accounts.order_by("rate"))(cursor)))
