release: polystate migrate
web: polystate serve --host ${POLYSTATE_HOST:-0.0.0.0}
worker: polystate worker
