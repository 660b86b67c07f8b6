from django.db import models


class Branch(models.Model):
    name = models.TextField()

    class Meta:
        ordering = ("-name",)


class Account(models.Model):
    balance = models.IntegerField(default=0)
    note = models.CharField(max_length=20, null=True)
    opened = models.DateTimeField(null=True)
    rate = models.FloatField(default=0)
    branch = models.ForeignKey(Branch, models.CASCADE, null=True)


class Entry(models.Model):
    id = models.UUIDField(primary_key=True)
    account = models.ForeignKey(Account, models.CASCADE)
