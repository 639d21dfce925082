"""The coordinator: who owns what, who may write now, and the shared file itself.

Routes parse, call one service and render. Services change records only under the state's mutex,
and the database is the commit point: the shared file follows it, and is rolled forward after a crash.
"""
