from django.db import models


class Customer(models.Model):
    id = models.BigAutoField(primary_key=True)
    name = models.CharField(max_length=100)
    address = models.CharField(max_length=500)

    class Meta:
        db_table = "customers"


class Warehouse(models.Model):
    city = models.CharField(max_length=100)

    class Meta:
        db_table = "warehouses"


class Order(models.Model):
    customer = models.ForeignKey(Customer, models.PROTECT)
    referrer = models.ForeignKey(Customer, models.PROTECT, null=True, db_column="referrer_id", related_name="referrals")
    warehouse = models.ForeignKey(Warehouse, models.PROTECT, null=True)
    quantity = models.DecimalField(max_digits=12, decimal_places=2)
    status = models.CharField(max_length=20, default="new")
    note = models.CharField(max_length=500)

    class Meta:
        db_table = "orders"
