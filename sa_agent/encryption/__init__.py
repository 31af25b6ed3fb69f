"""``encryption_keys=``. Only a model that has it imports this."""
