"""The default search, which learns from every answer: as an attack of its own, and for the certifiable one."""
