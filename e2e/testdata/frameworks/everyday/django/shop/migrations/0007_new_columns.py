from django.db import migrations, models


class Migration(migrations.Migration):

    dependencies = [
        ('shop', '0006_fractional_quantity'),
    ]

    operations = [
        migrations.AddField(
            model_name='order',
            name='channel',
            field=models.CharField(db_default='web', db_index=True, max_length=10),
        ),
        migrations.AddField(
            model_name='order',
            name='code',
            field=models.CharField(max_length=30, null=True, unique=True),
        ),
        migrations.AddField(
            model_name='order',
            name='details',
            field=models.JSONField(null=True),
        ),
        migrations.AddField(
            model_name='order',
            name='parcels',
            field=models.PositiveIntegerField(null=True),
        ),
    ]
