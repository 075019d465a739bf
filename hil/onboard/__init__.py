"""What runs beside the policy on a vehicle: inbox and guard."""
