import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):

    dependencies = [
        ('shop', '0001_initial'),
    ]

    operations = [
        migrations.CreateModel(
            name='Warehouse',
            fields=[
                ('id', models.AutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('city', models.CharField(max_length=100)),
            ],
            options={
                'db_table': 'warehouses',
            },
        ),
        migrations.AlterField(
            model_name='order',
            name='referrer',
            field=models.ForeignKey(db_column='referrer_id', null=True, on_delete=django.db.models.deletion.PROTECT, related_name='referrals', to='shop.customer'),
        ),
        migrations.AddField(
            model_name='order',
            name='warehouse',
            field=models.ForeignKey(null=True, on_delete=django.db.models.deletion.PROTECT, to='shop.warehouse'),
        ),
    ]
