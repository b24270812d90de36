from django.db import migrations


class Migration(migrations.Migration):

    dependencies = [
        ('shop', '0008_constraints'),
    ]

    operations = [
        migrations.RenameField(
            model_name='order',
            old_name='parcels',
            new_name='boxes',
        ),
    ]
