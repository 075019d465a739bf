"""Networks, training, distillation and export. The only importer of torch."""
