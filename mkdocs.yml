site_name: streampca
use_directory_urls: false # so that site/index.html opens without a server
theme:
  name: readthedocs
  highlightjs: false # it would be fetched from another host
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_bases: false
            inherited_members: true
            filters: ["!^_"]
nav:
  - Home: index.md
  - Start:
      - installing.md
      - which-method.md
      - contract.md
  - Models:
      - pca.md
      - tracking.md
      - robust-pca.md
      - robust-tracking.md
      - discriminants.md
      - prediction.md
      - factors.md
      - gpca.md
      - graph-embedding.md
      - monitor.md
  - Jobs:
      - plant.md
      - images.md
      - video.md
      - signals.md
      - tables.md
      - plots.md
  - Adapters:
      - river.md
      - scikit-learn.md
      - dask.md
  - Reference:
      - api.md
      - benchmarks.md
      - file-format.md
      - architecture.md
